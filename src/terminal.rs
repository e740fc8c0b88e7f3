//! Users' text must not move a terminal's cursor, change its colours or reverse a line.

/// Whether the character is a control character, or changes the direction of the text.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, allowed: &[char], spell_out: fn(char) -> String) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if is_unsafe(character) && !allowed.contains(&character) {
            escaped.push_str(&spell_out(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

pub fn printable(text: &str) -> String {
    escape(text, &[], |character| character.escape_default().to_string())
}

/// The result has the same JSON value, since the only unsafe character outside JSON's strings is the line break.
pub fn printable_json(json: &str) -> String {
    escape(json, &['\n'], |character| format!("\\u{:04x}", u32::from(character)))
}

/// Joins the words into one line that a shell splits into the same words.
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
