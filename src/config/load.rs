//! Reads the settings file and lays the environment over it.

use std::io::Read;
use std::path::Path;

use toml::{Table, Value};

use super::{Config, UsageError};

impl Config {
    /// Without a `path`, `./tallyd.toml` is read if it is there.
    pub fn load(path: Option<&Path>) -> Result<Self, UsageError> {
        let mut text = String::new();
        if let Some(path) = path.or(Some(Path::new("tallyd.toml")).filter(|path| path.exists())) {
            std::fs::File::open(path)
                .and_then(|file| {
                    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(file);
                    decoder.by_ref().take(16 << 20).read_to_string(&mut text)
                })
                .map_err(|error| UsageError(format!("cannot read the settings in {}: {error}", path.display())))?;
        }
        let environment =
            std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        Self::parse(&text, environment)
    }

    pub fn parse(text: &str, environment: impl IntoIterator<Item = (String, String)>) -> Result<Self, UsageError> {
        parse(text, environment).map_err(|cause| UsageError(format!("wrong settings: {cause}")))
    }
}

fn parse(text: &str, environment: impl IntoIterator<Item = (String, String)>) -> Result<Config, String> {
    // The library's own message quotes the line, which may hold a password.
    let mut table: Table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        format!("line {}: {}", before.matches('\n').count() + 1, error.message())
    })?;
    if let Some(Value::Table(properties)) = table.get_mut("kafka").and_then(|kafka| kafka.get_mut("properties")) {
        *properties = flatten("", std::mem::take(properties));
    }
    let defaults = Value::try_from(Config::default()).map_err(|error| error.to_string())?;
    let mut variables: Vec<(String, String)> = Vec::new();
    for (name, value) in environment {
        if let Some(path) = path_of(&name) {
            let default = path.iter().try_fold(&defaults, |table, key| table.get(key));
            let value = typed(value, &path, default).map_err(|cause| format!("{name}: {cause}"))?;
            insert(&mut table, &path, value).ok_or_else(|| format!("{name}: names no setting"))?;
            variables.push((path.join("."), name));
        }
    }
    let config: Config = serde_path_to_error::deserialize(Value::Table(table)).map_err(|error| {
        let path = error.path().to_string();
        let variable = variables.iter().find(|(set, _)| format!("{set}.").starts_with(&format!("{path}.")));
        let origin = variable.map(|(_, name)| format!(" (from {name})")).unwrap_or_default();
        // "invalid type: string "…", expected a table" would quote a URL or a token.
        let message = error.inner().message();
        match message.rsplit_once(", expected ").filter(|_| message.starts_with("invalid")) {
            Some((_, "u32")) => format!("{path}{origin}: must be a whole number, 0 or more"),
            Some((_, "a duration")) => format!("{path}{origin}: must be a duration in quotes, such as \"60s\""),
            Some((_, expected)) => format!("{path}{origin}: must be {expected}"),
            None => format!("{path}{origin}: {message}"),
        }
    })?;
    config.validate()?;
    Ok(config)
}

/// librdkafka's names hold dots, which TOML reads as nesting unless they are quoted, and all its
/// values are text.
fn flatten(prefix: &str, properties: Table) -> Table {
    let entries = properties.into_iter().flat_map(|(key, value)| match value {
        Value::Table(nested) => flatten(&format!("{prefix}{key}."), nested),
        Value::String(_) => Table::from_iter([(format!("{prefix}{key}"), value)]),
        other => Table::from_iter([(format!("{prefix}{key}"), Value::String(other.to_string()))]),
    });
    entries.collect()
}

/// The keys that lead to the setting which a variable names.
fn path_of(variable: &str) -> Option<Vec<String>> {
    let name = variable.strip_prefix("TALLYD_")?;
    // Kubernetes injects these for every service whose name starts with "tallyd".
    let injected = !name.contains("__") && name.split('_').any(|word| matches!(word, "PORT" | "SERVICE"));
    if injected || name == "CONFIG" || name.starts_with("TEST_") {
        return None;
    }
    let mut path: Vec<String> = name.split("__").map(str::to_lowercase).collect();
    if let [table, properties, property] = path.as_mut_slice()
        && (table.as_str(), properties.as_str()) == ("kafka", "properties")
    {
        *property = property.replace('_', ".");
    }
    // A type name is the user's own, with its letter case.
    if let ([table, _, types, key], Some((_, written))) = (path.as_mut_slice(), name.rsplit_once("__"))
        && (table.as_str(), types.as_str()) == ("mappings", "types")
    {
        *key = written.into();
    }
    Some(path)
}

/// A variable has the type of its setting's default, so that a password like `007` stays text.
fn typed(text: String, path: &[String], default: Option<&Value>) -> Result<Value, &'static str> {
    let is_flag = path.last().is_some_and(|key| key == "epoch_is_local");
    match default.or(is_flag.then_some(&Value::Boolean(false))) {
        Some(Value::Integer(_)) => text.trim().parse().map(Value::Integer).or(Err("must be a whole number")),
        Some(Value::Boolean(_)) => text.to_lowercase().parse().map(Value::Boolean).or(Err("must be true or false")),
        Some(Value::Array(_)) if text.trim_start().starts_with('[') => {
            text.trim().parse().or(Err(r#"must be a list, written a,b or ["a", "b"]"#))
        }
        Some(Value::Array(_)) => {
            Ok(text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect::<Vec<_>>().into())
        }
        _ => Ok(Value::String(text)),
    }
}

fn insert(mut table: &mut Table, path: &[String], value: Value) -> Option<()> {
    let (key, parents) = path.split_last()?;
    for parent in parents {
        table = table.entry(parent).or_insert_with(|| Table::new().into()).as_table_mut()?;
    }
    table.insert(key.clone(), value);
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str, environment: &[(&str, &str)]) -> Result<Config, String> {
        parse(text, environment.iter().map(|(name, value)| (name.to_string(), value.to_string())))
    }

    #[test]
    fn the_environment_wins_and_keeps_text_as_text() {
        let file = "[kafka]\nbrokers = 'a:1'\nproperties = { sasl.password = 'old', 'session.timeout.ms' = 6000 }";
        let environment = [
            ("TALLYD_KAFKA__BROKERS", "b:2"),
            ("TALLYD_KAFKA__PROPERTIES__SASL_PASSWORD", "007"),
            ("TALLYD_RANKING__TOPICS", "a, b"),
            ("TALLYD_LATENCY__TOPICS", ""),
            ("TALLYD_STATISTICS__TOPICS", r#"["c"]"#),
            ("TALLYD_LATENCY__MAX_ROUTES", "5"),
            ("TALLYD_HTTP__ADMIN_TOKEN", "123456"),
            ("TALLYD_PORT", "tcp://10.0.0.1:80"),
            ("TALLYD_API_SERVICE_HOST", "10.0.0.1"),
            ("TALLYD_PORT_8080_TCP_ADDR", "10.0.0.1"),
        ];
        let config = load(file, &environment).unwrap();
        assert_eq!(config.kafka.brokers, "b:2");
        assert_eq!(config.kafka.properties["sasl.password"], "007");
        assert_eq!(config.kafka.properties["session.timeout.ms"], "6000");
        assert_eq!(config.input_topics(), ["a", "b", "accommodations", "c"]);
        assert_eq!(config.latency.max_routes, 5);
        assert_eq!(config.http.admin_token.unwrap(), "123456");
    }

    #[test]
    fn a_mistake_is_named_and_no_secret_is_quoted() {
        for (text, environment, named) in [
            ("[ranking]\nretension_days = 3", None, "retension_days"),
            ("", Some(("TALLYD_REDIS_URL", "redis://:hunter2@x")), "TALLYD_REDIS_URL"),
            ("", Some(("TALLYD_REDIS", "redis://:hunter2@x")), "TALLYD_REDIS"),
            ("", Some(("TALLYD_LATENCY__MAX_ROUTES", "many")), "TALLYD_LATENCY__MAX_ROUTES"),
            ("[http]\nadmin_token = hunter2", None, "line 2"),
            ("[ranking]\ncache_ttl = 60", None, "such as \"60s\""),
            ("time_zone = 'Seoul'", None, "time_zone"),
            ("[statistics]\nrelease_step = 0", None, "statistics.release_step"),
            ("[kafka.properties]\nenable.auto.commit = true", None, "enable.auto.commit"),
            ("[kafka]\ndead_letter_topic = 'reservations'", None, "dead_letter_topic"),
            ("namespace = 'a{b}'", None, "namespace"),
        ] {
            let error = load(text, environment.as_slice()).err().unwrap();
            assert!(error.contains(named) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn the_annotated_example_shows_the_defaults() {
        let mut example = load(include_str!("../../schemas/tallyd.example.toml"), &[]).unwrap();
        for mapping in std::mem::take(&mut example.mappings).values() {
            crate::decode::Decoder::new(&example, Some(mapping)).unwrap();
        }
        assert_eq!(toml::to_string(&example).unwrap(), toml::to_string(&Config::default()).unwrap());
    }
}
