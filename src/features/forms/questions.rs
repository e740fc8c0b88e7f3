//! A form's own questions, and an applicant's answers.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::decode::{Cause, NO_VALUE, Value};

/// Of a form, and of one application's answers.
pub const MAX_QUESTIONS: usize = 100;
const MAX_OPTIONS: usize = 300;
const MAX_KEY_BYTES: usize = 64;
const MAX_OPTION_BYTES: usize = 256;
const MAX_LABEL_BYTES: usize = 1024;
/// As JSON. With the form's id and the key, it has to fit an entry of PostgreSQL's index.
const MAX_ANSWER_BYTES: usize = 2000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Question {
    pub key: String,
    pub label: Option<String>,
    pub options: Vec<String>,
    pub multiple: bool,
    pub public: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Answer {
    Text(String),
    List(Vec<String>),
}

pub type Answers = BTreeMap<String, Answer>;

/// A number or a truth value is its text. `None` if it is null or blank.
fn word(json: &Json, max_bytes: usize) -> Result<Option<String>, Cause> {
    let text = match json {
        Json::Null => return Ok(None),
        Json::String(text) => text.clone(),
        Json::Number(_) | Json::Bool(_) => json.to_string(),
        _ => return Err("must be text".into()),
    };
    Value::cell(&text).map(|value| value.word(max_bytes).map(Into::into)).transpose()
}

fn words(items: &[Json], max_bytes: usize) -> Result<Vec<String>, Cause> {
    items.iter().filter_map(|item| word(item, max_bytes).transpose()).collect()
}

pub fn key_of(text: &str) -> Result<String, Cause> {
    Ok(word(&text.into(), MAX_KEY_BYTES).map_err(|cause| format!("a key {cause}"))?.ok_or("a key is missing")?)
}

impl Question {
    pub fn read_all(json: &str) -> Result<Vec<Self>, Cause> {
        let all: Vec<Json> = serde_json::from_str(json).or(Err("must be a JSON array"))?;
        if all.len() > MAX_QUESTIONS {
            return Err(format!("are more than {MAX_QUESTIONS}").into());
        }
        let read = |(at, json)| Self::read(json).map_err(|cause| format!("in number {at}, {cause}"));
        let all: Vec<Self> = (1..).zip(&all).map(read).collect::<Result<_, _>>()?;
        let keys: IndexSet<&String> = all.iter().map(|question| &question.key).collect();
        if keys.len() < all.len() { Err("two have one key".into()) } else { Ok(all) }
    }

    fn read(json: &Json) -> Result<Self, Cause> {
        let flag = |name: &str| {
            let flag = word(&json[name], 5)
                .and_then(|text| text.as_deref().and_then(Value::cell).map(Value::boolean).transpose());
            flag.map(Option::unwrap_or_default).map_err(|_| format!("{name} must be true or false"))
        };
        let options = match &json["options"] {
            Json::Null => Vec::new(),
            Json::Array(all) if all.len() <= MAX_OPTIONS => {
                words(all, MAX_OPTION_BYTES).map_err(|why| format!("an option {why}"))?
            }
            _ => return Err(format!("options must be an array of at most {MAX_OPTIONS}").into()),
        };
        Ok(Self {
            key: key_of(&word(&json["key"], usize::MAX)?.unwrap_or_default())?,
            label: word(&json["label"], MAX_LABEL_BYTES).map_err(|cause| format!("the label {cause}"))?,
            options,
            multiple: flag("multiple")?,
            public: flag("public")?,
        })
    }
}

impl Answer {
    /// Of any length. It fails with [`NO_VALUE`] if nothing was answered.
    pub fn of(json: &Json) -> Result<Self, Cause> {
        match json {
            Json::Array(items) => Some(words(items, usize::MAX)?).filter(|items| !items.is_empty()).map(Self::List),
            json => word(json, usize::MAX)?.map(Self::Text),
        }
        .ok_or(NO_VALUE)
    }

    /// One that is to be stored.
    pub fn read(json: &Json) -> Result<Self, Cause> {
        let answer = Self::of(json)?;
        let fits = serde_json::to_vec(&answer).is_ok_and(|json| json.len() <= MAX_ANSWER_BYTES);
        fits.then_some(answer).ok_or_else(|| format!("is longer than {MAX_ANSWER_BYTES} bytes").into())
    }
}
