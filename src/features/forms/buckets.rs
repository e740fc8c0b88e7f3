//! The buckets that answers fall in.

use indexmap::IndexMap;
use unicode_normalization::UnicodeNormalization;

use super::questions::{Answer, Question};
pub const UNKNOWN: &str = "UNKNOWN";
pub const OTHER: &str = "OTHER";

/// Whatever its letter case, outer spaces and Unicode form. `5.0`, as pandas writes a scale with blanks, is `5`.
fn folded(text: &str) -> String {
    let is_whole = |(whole, zeros): &(&str, &str)| whole.parse::<i64>().is_ok() && *zeros == "0";
    let text = text.trim().split_once('.').filter(is_whole).map_or(text, |(whole, _)| whole);
    if text.is_ascii() {
        text.trim().to_ascii_lowercase()
    } else {
        String::from_iter(text.nfkc()).trim().to_lowercase()
    }
}

/// A question's buckets: its options in order, then `OTHER` and `UNKNOWN`.
pub struct Buckets {
    pub question: Question,
    /// By their folded names.
    names: IndexMap<String, String, foldhash::fast::RandomState>,
    longest: usize,
}

impl Buckets {
    pub fn of(question: Question) -> Self {
        let mut names = IndexMap::default();
        for option in &question.options {
            names.entry(folded(option)).or_insert(option.clone());
        }
        for name in [OTHER, UNKNOWN] {
            names.shift_remove(&folded(name));
            names.insert(folded(name), name.into());
        }
        Self { question, longest: names.keys().map(String::len).max().unwrap_or(0), names }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.names.values()
    }

    fn other(&self) -> usize {
        self.names.len() - 2
    }

    pub fn unknown(&self) -> usize {
        self.names.len() - 1
    }

    /// The places of the buckets in which someone who gave this answer counts, in order and each once.
    pub fn of_answer(&self, answer: &Answer) -> Vec<usize> {
        let place = |text: &String| self.names.get_index_of(&folded(text)).unwrap_or(self.other());
        let mut places = match answer {
            Answer::Text(text) if self.question.multiple => self.split(&folded(text)),
            Answer::Text(text) => vec![place(text)],
            Answer::List(items) => items.iter().map(place).collect(),
        };
        places.sort_unstable();
        places.dedup();
        if places.len() > 1 && !self.question.multiple { vec![self.other()] } else { places }
    }

    /// Cuts at `;` and `, `. An option may hold those too, so of all ways to cut, it takes the one that leaves the
    /// fewest pieces unmatched, and then the longest options.
    fn split(&self, text: &str) -> Vec<usize> {
        let cuts = text
            .match_indices([';', ','])
            .map(|(at, _)| at)
            .filter(|at| text[*at..].starts_with(';') || text[*at..].starts_with(", "));
        let ends: Vec<usize> = cuts.chain([text.len()]).collect();
        // From each piece on: how many stay unmatched, the first bucket, and the piece after it.
        let mut best: Vec<(usize, Option<usize>, usize)> = vec![(0, None, 0); ends.len() + 1];
        for first in (0..ends.len()).rev() {
            let start = first.checked_sub(1).map_or(0, |before| ends[before] + 1);
            let run = |last: usize| text[start..ends[last]].trim();
            let unmatched = (!run(first).is_empty()).then_some(self.other());
            best[first] = (best[first + 1].0 + usize::from(unmatched.is_some()), unmatched, first + 1);
            for last in (first..ends.len()).take_while(|last| run(*last).len() <= self.longest) {
                if let Some(place) = self.names.get_index_of(run(last)).filter(|_| best[last + 1].0 <= best[first].0) {
                    best[first] = (best[last + 1].0, Some(place), last + 1);
                }
            }
        }
        let pieces = std::iter::successors(Some(0), |at| Some(best[*at].2).filter(|next| *next < ends.len()));
        pieces.filter_map(|at| best[at].1).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_answer_falls_in_the_buckets_of_its_options() {
        let options = json!(["Café", "a, b", "A", "b, c", "x;y", 5, "Other", "café"]);
        for (multiple, answer, expected) in [
            (false, json!(" CAFE\u{301} "), "Café"),
            (false, json!("Ａ"), "A"),
            (false, json!(["5"]), "5"),
            (false, json!(5.0), "5"),
            (false, json!("5.5"), "OTHER"),
            (false, json!(["a", 5]), "OTHER"),
            (false, json!("a;5"), "OTHER"),
            (false, json!("unknown"), "UNKNOWN"),
            (true, json!("a, b"), "a, b"),
            (true, json!("a, b, c"), "A|b, c"),
            (true, json!("5; x;y;; a;A;"), "A|x;y|5"),
            (true, json!("a,5"), "OTHER"),
            (true, json!(["a", "other", "mine", null]), "A|OTHER"),
            (true, json!(";"), ""),
        ] {
            let question = json!([{ "key": "k", "options": options, "multiple": multiple }]).to_string();
            let buckets = Buckets::of(Question::read_all(&question).unwrap().remove(0));
            let names = Vec::from_iter(buckets.names().map(String::as_str));
            assert_eq!(names, ["Café", "a, b", "A", "b, c", "x;y", "5", "OTHER", "UNKNOWN"]);
            let found = Vec::from_iter(buckets.of_answer(&Answer::of(&answer).unwrap()).iter().map(|at| names[*at]));
            assert_eq!(found.join("|"), expected, "{answer}");
        }
    }
}
