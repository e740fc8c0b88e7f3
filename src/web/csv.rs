//! Any JSON answer as a table. Each element of its innermost lists is a row, and repeats what stands around it, so
//! that a figure keeps its `state` and `complete`.

use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};
use serde_json::value::RawValue;

/// A column's name and a text, which all the rows that repeat it share.
type Cell = Rc<(String, String)>;

/// With a byte-order mark, without which Excel takes it for the system's code page.
pub fn of_json(json: &[u8]) -> Option<Vec<u8>> {
    let mut rows = Vec::new();
    add_rows(&[serde_json::from_slice(json).ok()?], None, &[], &mut rows)?;
    let mut columns: IndexSet<&String> = rows.iter().flatten().map(|cell| &cell.0).collect();
    columns.sort_by_key(|name| name.starts_with(AROUND));
    let title = |name: &&String| match name.strip_prefix(AROUND) {
        Some(bare) if !columns.contains(&bare.to_owned()) => bare.to_owned(),
        _ => (*name).clone(),
    };
    let mut table = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::from("\u{feff}"));
    table.write_record(columns.iter().map(title)).ok()?;
    for row in &rows {
        let cell = |column: &&String| row.iter().find(|cell| cell.0 == **column).map_or("", |cell| &cell.1);
        table.write_record(columns.iter().map(cell)).ok()?;
    }
    table.into_inner().ok()
}

/// Starts the names of the answer's own members; it is shown only where a row has a member of that name too.
const AROUND: &str = "answer.";

/// `list` names the list that `objects` are the elements of.
fn add_rows(objects: &[&RawValue], list: Option<&str>, around: &[Cell], rows: &mut Vec<Vec<Cell>>) -> Option<()> {
    let mut all = vec![(Vec::new(), Vec::new()); objects.len()];
    objects.iter().zip(&mut all).try_for_each(|(object, (cells, lists))| add_cells(object, "", cells, lists))?;
    let has_inner_rows = all.iter().flat_map(|(_, lists)| lists).any(|(_, elements)| !elements.is_empty());
    let prefix = match list {
        None => AROUND.into(),
        Some(name) if has_inner_rows => format!("{name}."),
        Some(_) => String::new(),
    };
    for (cells, lists) in all {
        let own = cells.into_iter().map(|(name, text)| Rc::new((prefix.clone() + &name, text)));
        let cells = Vec::from_iter(around.iter().cloned().chain(own));
        let before = rows.len();
        lists.iter().try_for_each(|(name, elements)| add_rows(elements, Some(name), &cells, rows))?;
        rows.extend((rows.len() == before).then_some(cells));
    }
    Some(())
}

fn add_cells<'a>(
    object: &'a RawValue,
    prefix: &str,
    cells: &mut Vec<(String, String)>,
    lists: &mut Vec<(String, Vec<&'a RawValue>)>,
) -> Option<()> {
    for (name, value) in serde_json::from_str::<IndexMap<&str, &RawValue>>(object.get()).ok()? {
        let name = format!("{prefix}{name}");
        let json = value.get();
        match json.as_bytes() {
            [b'{', ..] => add_cells(value, &format!("{name}."), cells, lists)?,
            [b'[', b'{' | b']', ..] => lists.push((name, serde_json::from_str(json).ok()?)),
            [b'"', ..] => cells.push((name, as_text(&serde_json::from_str::<String>(json).ok()?))),
            b"null" => cells.push((name, String::new())),
            _ => cells.push((name, json.into())),
        }
    }
    Some(())
}

/// A spreadsheet would run it as a formula, were it not for the apostrophe. One that separates cells by `;` or a
/// tab does not see the quotes around a text, so for it a cell may also start within.
fn as_text(text: &str) -> String {
    let mut guarded = String::from(if text.starts_with(['\t', '\r', '\n']) { "'" } else { "" });
    for piece in text.split_inclusive([';', '\t', '\r', '\n']) {
        let start = piece.trim_start_matches(|it: char| it.is_whitespace() || it == '"');
        guarded.extend(start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']).then_some('\''));
        guarded += piece;
    }
    guarded
}

#[cfg(test)]
mod tests {
    fn table(json: &str) -> String {
        String::from_utf8(super::of_json(json.as_bytes()).unwrap())
            .unwrap()
            .strip_prefix('\u{feff}')
            .unwrap()
            .replace("\r\n", "|")
    }

    #[test]
    fn rows_keep_their_heading_their_digits_and_their_text() {
        let board = r#"{"state":"ok","total":2,"items":[{"item":"=1+1","total":-9007199254740993.10,"was":{"rank":null}},{"item":"등산, \"a\"","total":1}]}"#;
        assert_eq!(
            table(board),
            r#"item,total,was.rank,state,answer.total|'=1+1,-9007199254740993.10,,ok,2|"등산, ""a""",1,,ok,2|"#
        );
        assert_eq!(table(r#"{"state":"unavailable","items":[]}"#), "state|unavailable|");
        assert_eq!(table(r#"{"all":[{"a":"x;=1\n-2","b":[]},{"a":"y","b":[1]}]}"#), "a,b|\"x;'=1\n'-2\",|y,[1]|");
        let form =
            r#"{"results":[{"name":"A","buckets":[{"key":" @x"}]}],"questions":[{"key":"q","buckets":[{"key":"y"}]}]}"#;
        assert_eq!(table(form), "results.name,key,questions.key|A,' @x,|,y,q|");
    }
}
