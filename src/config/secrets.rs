//! Secrets from files: `admin_token_file = "/run/secrets/token"` stands for `admin_token` and that file's text.

use std::path::Path;

use toml::Value;

use super::read_text;

/// Each as the keys that lead to it.
pub const SECRETS: [&[&str]; 11] = [
    &["http", "admin_token"],
    &["http", "ingest_token"],
    &["http", "jwt_secret"],
    &["redis", "url"],
    &["database", "url"],
    &["schema_registry", "url"],
    &["kafka", "properties", "sasl.username"],
    &["kafka", "properties", "sasl.password"],
    &["kafka", "properties", "sasl.oauthbearer.client.secret"],
    &["kafka", "properties", "ssl.key.password"],
    &["kafka", "properties", "ssl.keystore.password"],
];

/// The secret whose file these keys name. In a Kafka property's variable, underscores have become dots.
pub fn named_by(path: &[String]) -> Option<Vec<String>> {
    let (last, tables) = path.split_last()?;
    let key = last.strip_suffix("_file").or(last.strip_suffix(".file"))?;
    let secret = [tables, &[key.into()]].concat();
    SECRETS.iter().any(|known| *known == secret).then_some(secret)
}

pub fn may_be_a_list(path: &[String]) -> bool {
    matches!(path, [table, key] if table == "http" && key.ends_with("_token"))
}

/// Without the line break at its end. A file of tokens has one on each line, but for those that start with `#`.
pub fn read(secret: &[String], file: &str) -> Result<Value, String> {
    let text = read_text(Path::new(file))?;
    let tokens = Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')));
    match may_be_a_list(secret) {
        true if !tokens.is_empty() => Ok(tokens.into()),
        false if !text.trim().is_empty() => Ok(text.trim_end_matches(['\r', '\n']).into()),
        _ => Err(format!("{file} is empty")),
    }
}
