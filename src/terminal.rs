//! Users' text must not move a terminal's cursor, change its colours or reverse a line.

fn escape(text: &str, keep: &[char], write: fn(char) -> String) -> String {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_unsafe(c) && !keep.contains(&c) { write(c) } else { c.into() }).collect()
}

pub fn printable(text: &str) -> String {
    escape(text, &[], |c| c.escape_default().to_string())
}

/// The same JSON value: outside its strings there is no such character but the line break.
pub fn printable_json(json: &str) -> String {
    escape(json, &['\n'], |c| format!("\\u{:04x}", u32::from(c)))
}

/// The words as one line that a shell splits into the same words.
pub fn shell_line(words: &[String]) -> String {
    let line = shlex::Quoter::new().allow_nul(true).join(words.iter().map(String::as_str));
    printable(&line.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out_and_json_keeps_its_value() {
        let text = "방\u{1b}[31m\u{9b}\u{202e}\n";
        assert_eq!(printable(text), r"방\u{1b}[31m\u{9b}\u{202e}\n");
        let json = printable_json(&serde_json::to_string_pretty(&[text]).unwrap());
        assert!(!json.contains(['\u{9b}', '\u{202e}']));
        assert_eq!(serde_json::from_str::<[String; 1]>(&json).unwrap(), [text]);
    }
}
