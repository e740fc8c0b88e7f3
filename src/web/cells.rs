//! Writes texts and numbers as cells that a spreadsheet neither runs nor changes.

use std::sync::LazyLock;

use regex::Regex;

/// A spreadsheet runs a cell that starts with one of these as a formula.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
/// Excel refuses a longer text within a formula.
const MAX_FORMULA_TEXT_BYTES: usize = 255;

/// A spreadsheet rounds a number that has more digits.
const MAX_NUMBER_DIGITS: usize = 15;

/// Texts that a spreadsheet may turn into a number, a date, a time or a boolean, such as `00123`, `1E5`, `3-4` and
/// `MAR1`. No such text has a quote, or a character at which a spreadsheet may start a new cell.
static CONVERTIBLE: LazyLock<Regex> = LazyLock::new(|| {
    let sign = "[ .,:/%$€£¥₩()+-]";
    let word = "(?:e|t|am|pm|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6})";
    let pattern = format!("(?i)^(?:(?:{sign}|{word})*[0-9](?:[0-9]|{sign}|{word})*|true|false)$");
    Regex::new(&pattern).expect("the pattern is valid")
});

/// Texts that lose nothing in a spreadsheet: short whole numbers, ISO dates, and times with an offset.
static UNHARMED: LazyLock<Regex> = LazyLock::new(|| {
    let whole_number = "0|[1-9][0-9]{0,10}";
    let date_or_time = "[0-9]{4}-[0-9]{2}-[0-9]{2}(?:T[0-9:.]+[+-][0-9:]{5})?";
    Regex::new(&format!("^(?:{whole_number}|{date_or_time})$")).expect("the pattern is valid")
});

/// Who is to read a table.
#[derive(Clone, Copy, PartialEq)]
pub enum Flavour {
    Csv,
    /// Also keeps a spreadsheet from converting texts. A program would have to undo that.
    Spreadsheet,
}

impl Flavour {
    /// By the value of the parameter `format`.
    pub fn named(name: &str) -> Option<Self> {
        if name.eq_ignore_ascii_case("csv") {
            return Some(Self::Csv);
        }
        name.eq_ignore_ascii_case("spreadsheet").then_some(Self::Spreadsheet)
    }

    pub(super) fn cell_of_text(self, text: &str) -> String {
        if self == Self::Csv || !CONVERTIBLE.is_match(text) || UNHARMED.is_match(text) {
            return self.escape_formulas(text);
        }
        // A formula that is only a text shows that text. A leading apostrophe would be shown too.
        if text.len() <= MAX_FORMULA_TEXT_BYTES { format!("=\"{text}\"") } else { format!("'{text}") }
    }

    /// `json` is a number or a boolean. A long whole number, such as a catalog's barcode, keeps its digits as a text.
    pub(super) fn cell_of_number(self, json: &str) -> String {
        let is_long_whole_number = json.len() > MAX_NUMBER_DIGITS && json.bytes().all(|byte| byte.is_ascii_digit());
        if is_long_whole_number { self.cell_of_text(json) } else { json.into() }
    }

    /// Puts an apostrophe before whatever a spreadsheet would run as a formula.
    ///
    /// A spreadsheet that separates cells by `;` or a tab does not see the quotes around a text. For such a spreadsheet
    /// a cell may also start within the text, so each piece is escaped.
    pub(super) fn escape_formulas(self, text: &str) -> String {
        let mut escaped = String::new();
        if text.starts_with(['\t', '\r', '\n']) {
            escaped.push('\'');
        }

        // The page tells rows apart by their cells, so `=1` and `'=1` must not become the same cell.
        let looks_past_apostrophes = self == Self::Spreadsheet;
        let is_padding = |character: char| {
            character.is_whitespace() || character == '"' || (looks_past_apostrophes && character == '\'')
        };
        for piece in text.split_inclusive([';', '\t', '\r', '\n']) {
            if piece.trim_start_matches(is_padding).starts_with(FORMULA_STARTS) {
                escaped.push('\'');
            }
            escaped.push_str(piece);
        }
        escaped
    }
}

#[cfg(test)]
mod tests {
    use super::Flavour;

    #[test]
    fn a_spreadsheet_gets_as_formulas_only_the_texts_that_it_would_convert() {
        let converted =
            ["00123", "12345678901234567890", "123456789012", "1E5", "12.50", "3-4", "MAR1", "-5", "+82 10", "True"];
        for text in converted {
            assert_eq!(Flavour::Spreadsheet.cell_of_text(text), format!("=\"{text}\""));
        }
        for text in ["0", "42", "85123A", "sku-7", "March", "2026-08-26", "2026-08-26T00:00:00+09:00", ""] {
            assert_eq!(Flavour::Spreadsheet.cell_of_text(text), text);
        }
        for (text, cell) in [("=1+1", "'=1+1"), ("-1\"&A1&\"", "'-1\"&A1&\""), ("1;=2", "1;'=2"), ("01\n+2", "01\n'+2")]
        {
            assert_eq!(Flavour::Spreadsheet.cell_of_text(text), cell);
        }
        assert!(Flavour::Spreadsheet.cell_of_text(&"1".repeat(256)).starts_with("'1"));
        assert_eq!(Flavour::Csv.cell_of_text("00123"), "00123");

        let long_number = "12345678901234567890";
        assert_eq!(Flavour::Spreadsheet.cell_of_number(long_number), format!("=\"{long_number}\""));
        assert_eq!(Flavour::Spreadsheet.cell_of_number("-12.50"), "-12.50");
        assert_eq!(Flavour::Csv.cell_of_number(long_number), long_number);
    }
}
