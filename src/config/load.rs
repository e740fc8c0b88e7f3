//! Reads the settings file and lays the environment over it, one top-level key at a time.

use std::collections::BTreeMap;

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use toml::{Table, Value};

use super::read_text;
use super::{UsageError, secrets};

/// The settings as they were written. Each part of tallyd takes its own keys out.
#[derive(Clone)]
pub struct Settings {
    table: Table,
    variables: Vec<Variable>,
    /// What has been taken, with its defaults filled in.
    taken: Table,
}

#[derive(Clone)]
struct Variable {
    name: String,
    path: Vec<String>,
    text: String,
}

impl Settings {
    /// Without a `path`, `./tallyd.toml` is read if it is there.
    pub fn load(path: Option<&Path>) -> Result<Self, UsageError> {
        let path = path.or(Some(Path::new("tallyd.toml")).filter(|path| path.exists()));
        let text = path.map(read_text).transpose().map_err(|cause| UsageError(format!("the settings: {cause}")))?;
        let environment =
            std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        Self::parse(&text.unwrap_or_default(), environment)
    }

    pub fn parse(text: &str, environment: impl IntoIterator<Item = (String, String)>) -> Result<Self, UsageError> {
        // The library's own message quotes the line, which may hold a password.
        let mut table: Table = text.parse().map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            UsageError::in_settings(format_args!("line {}: {}", before.matches('\n').count() + 1, error.message()))
        })?;
        if let Some(Value::Table(properties)) = table.get_mut("kafka").and_then(|kafka| kafka.get_mut("properties")) {
            // All of librdkafka's values are text.
            let as_text =
                |(name, value): (String, Value)| (name, value.as_str().map_or(value.to_string(), Into::into).into());
            *properties = flatten("", std::mem::take(properties)).into_iter().map(as_text).collect();
        }
        // Unquoted, `answers.shirt` is a table too.
        let mappings = table.get_mut("mappings").and_then(Value::as_table_mut).into_iter().flatten();
        for fields in mappings.filter_map(|(_, mapping)| mapping.get_mut("fields")?.as_table_mut()) {
            *fields = flatten("", std::mem::take(fields));
        }
        let variable = |(name, text): (String, String)| Some(Variable { path: path_of(&name)?, name, text });
        let variables = environment.into_iter().filter_map(variable).collect();
        let mut settings = Self { table, variables, taken: Table::new() };
        settings.read_secrets().map_err(UsageError::in_settings)?;
        Ok(settings)
    }

    /// Puts each secret that is named by its file where the secret itself would stand.
    fn read_secrets(&mut self) -> Result<(), String> {
        for secret in secrets::SECRETS.map(super::texts) {
            let name = secret.join(".");
            let key = &secret[secret.len() - 1];
            let is_variable = self.variables.iter().any(|variable| variable.path == secret);
            let of_variable =
                self.variables.extract_if(.., |it| secrets::named_by(&it.path).as_ref() == Some(&secret)).last();
            let mut table = Some(&mut self.table);
            for parent in &secret[..secret.len() - 1] {
                table = table.and_then(|table| table.get_mut(parent)?.as_table_mut());
            }
            let written = table.as_mut().and_then(|table| table.remove(&format!("{key}_file")));
            let is_written = table.is_some_and(|table| table.contains_key(key));
            let file = match (of_variable, written) {
                (Some(variable), _) if is_variable => {
                    return Err(format!("{}: {name} has a variable too", variable.name));
                }
                (Some(variable), _) => variable.text,
                (None, Some(_)) if is_written => return Err(format!("{name}_file: {name} is set too; remove one")),
                (None, Some(Value::String(file))) if !is_variable => file,
                (None, Some(_)) if !is_variable => return Err(format!("{name}_file: must be a path")),
                _ => continue,
            };
            let value = secrets::read(&secret, &file).map_err(|cause| format!("{name}_file: {cause}"))?;
            insert(&mut self.table, &secret, value).ok_or_else(|| format!("{}: must be a table", secret[0]))?;
        }
        Ok(())
    }

    /// The value of a top-level key; `default` if neither the file nor the environment has it.
    pub fn take<T: Serialize + DeserializeOwned>(&mut self, key: &str, default: T) -> Result<T, UsageError> {
        let defaults = Value::try_from(&default).map_err(UsageError::in_settings)?;
        self.take_with(key, default, &defaults, 1)
    }

    /// The same, where some settings are unset by default. `example` has a value of the type of each.
    pub fn take_like<T: Default + Serialize + DeserializeOwned>(
        &mut self,
        key: &str,
        example: T,
    ) -> Result<T, UsageError> {
        self.take_with(key, T::default(), &Value::try_from(example).map_err(UsageError::in_settings)?, 1)
    }

    /// The tables `[key.NAME]`, by name.
    pub fn take_named<T: Default + Serialize + DeserializeOwned>(
        &mut self,
        key: &str,
    ) -> Result<BTreeMap<String, T>, UsageError> {
        // A variable's name has no hyphens.
        let written = self.table.get(key).and_then(Value::as_table).into_iter().flat_map(Table::keys);
        let written: Vec<&String> = written.collect();
        for name in self.variables.iter_mut().filter(|v| v.path[0] == key).filter_map(|v| v.path.get_mut(1)) {
            if let Some(found) = written.iter().find(|found| found.replace('-', "_") == *name) {
                name.clone_from(found);
            }
        }
        let defaults = Value::try_from(T::default()).map_err(UsageError::in_settings)?;
        self.take_with(key, BTreeMap::new(), &defaults, 2)
    }

    /// `defaults` has the types of the settings that lie `depth` keys deep.
    fn take_with<T: Serialize + DeserializeOwned>(
        &mut self,
        key: &str,
        default: T,
        defaults: &Value,
        depth: usize,
    ) -> Result<T, UsageError> {
        let variables: Vec<Variable> = self.variables.extract_if(.., |variable| variable.path[0] == key).collect();
        for Variable { name, path, text } in &variables {
            let wrong = |cause: &str| UsageError::in_settings(format_args!("{name}: {cause}"));
            let default = path.iter().skip(depth).try_fold(defaults, |table, key| table.get(key));
            // A token may hold commas, so only JSON makes a list of them.
            let tokens = serde_json::from_str::<Vec<String>>(text).ok().filter(|_| secrets::may_be_a_list(path));
            let value = tokens.map_or_else(|| typed(text, default), |tokens| Ok(tokens.into())).map_err(wrong)?;
            insert(&mut self.table, path, value).ok_or_else(|| wrong("names no setting"))?;
        }
        let written = self.table.remove(key).map(serde_path_to_error::deserialize).transpose();
        let value = written.map_err(|error| describe(key, &error, &variables))?.unwrap_or(default);
        self.taken.insert(key.into(), Value::try_from(&value).map_err(UsageError::in_settings)?);
        Ok(value)
    }

    /// Refuses any key that nobody took, and returns all settings with their defaults filled in.
    pub fn finish(self) -> Result<Table, UsageError> {
        match self.variables.first().map(|variable| &variable.name).or(self.table.keys().next()) {
            None => Ok(self.taken),
            Some(unknown) => {
                let known = self.taken.keys().cloned().collect::<Vec<_>>().join(", ");
                Err(UsageError::in_settings(format_args!(
                    "{unknown}: names no setting; the top-level keys are {known}"
                )))
            }
        }
    }
}

fn describe(key: &str, error: &serde_path_to_error::Error<toml::de::Error>, variables: &[Variable]) -> UsageError {
    let path = error.path().iter().fold(key.to_owned(), |path, segment| format!("{path}.{segment}")).replace(".[", "[");
    let variable = variables.iter().find(|variable| (variable.path.join(".") + ".").starts_with(&format!("{path}.")));
    let origin = variable.map(|variable| format!(" (from {})", variable.name)).unwrap_or_default();
    // "invalid type: string "…", expected a table" would quote a URL or a token.
    let message = error.inner().message();
    let cause = match message.rsplit_once(", expected ").filter(|_| message.starts_with("invalid")) {
        Some((_, "u32")) => "must be a whole number, 0 or more".into(),
        Some((_, expected)) => format!("must be {expected}"),
        None => message.into(),
    };
    UsageError::in_settings(format_args!("{path}{origin}: {cause}"))
}

/// For names that hold dots, which TOML reads as nesting unless they are quoted.
fn flatten(prefix: &str, properties: Table) -> Table {
    let entries = properties.into_iter().flat_map(|(key, value)| match value {
        Value::Table(nested) => flatten(&format!("{prefix}{key}."), nested),
        value => Table::from_iter([(format!("{prefix}{key}"), value)]),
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
fn typed(text: &str, default: Option<&Value>) -> Result<Value, &'static str> {
    match default {
        Some(Value::Integer(_)) => text.trim().parse().map(Value::Integer).or(Err("must be a whole number")),
        Some(Value::Boolean(_)) => text.to_lowercase().parse().map(Value::Boolean).or(Err("must be true or false")),
        Some(Value::Array(_)) if text.trim_start().starts_with('[') => {
            text.trim().parse().or(Err(r#"must be a list, written a,b or ["a", "b"]"#))
        }
        Some(Value::Array(_)) => {
            Ok(text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect::<Vec<_>>().into())
        }
        _ => Ok(text.into()),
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
