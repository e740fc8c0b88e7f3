//! A form's own questions, and an applicant's answers.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::decode::{Cause, NO_VALUE, Value};

/// Limits both a form's questions and an application's answers.
pub const MAX_QUESTIONS: usize = 100;
const MAX_OPTIONS: usize = 300;
const MAX_KEY_BYTES: usize = 64;
const MAX_OPTION_BYTES: usize = 256;
const MAX_LABEL_BYTES: usize = 1024;
const MAX_FLAG_BYTES: usize = "false".len();
/// Measured as JSON. An answer, its key and the form's id together must fit an entry of PostgreSQL's index.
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

/// By the question's key.
pub type Answers = BTreeMap<String, Answer>;

/// Reads a number or a boolean as its text. Returns `None` if `json` is null or blank.
fn word(json: &Json, max_bytes: usize) -> Result<Option<String>, Cause> {
    let text = match json {
        Json::Null => return Ok(None),
        Json::String(text) => text.clone(),
        Json::Number(_) | Json::Bool(_) => json.to_string(),
        _ => return Err("must be text".into()),
    };
    let Some(value) = Value::cell(&text) else { return Ok(None) };
    Ok(Some(value.word(max_bytes)?.to_owned()))
}

/// Leaves out the items that are null or blank.
fn words(items: &[Json], max_bytes: usize) -> Result<Vec<String>, Cause> {
    items.iter().filter_map(|item| word(item, max_bytes).transpose()).collect()
}

/// Null and blank mean `false`.
fn flag(json: &Json) -> Result<bool, Cause> {
    let text = word(json, MAX_FLAG_BYTES)?;
    match text.as_deref().and_then(Value::cell) {
        Some(value) => value.boolean(),
        None => Ok(false),
    }
}

pub fn question_key(text: &str) -> Result<String, Cause> {
    match word(&Json::from(text), MAX_KEY_BYTES) {
        Ok(Some(key)) => Ok(key),
        Ok(None) => Err("a key is missing".into()),
        Err(cause) => Err(format!("a key {cause}").into()),
    }
}

impl Question {
    pub fn read_all(json: &str) -> Result<Vec<Self>, Cause> {
        let items: Vec<Json> = serde_json::from_str(json).or(Err("must be a JSON array"))?;
        if items.len() > MAX_QUESTIONS {
            return Err(format!("are more than {MAX_QUESTIONS}").into());
        }

        let mut questions = Vec::with_capacity(items.len());
        for (index, item) in items.iter().enumerate() {
            let number = index + 1;
            questions.push(Self::read(item).map_err(|cause| format!("in number {number}, {cause}"))?);
        }

        let keys: IndexSet<&String> = questions.iter().map(|question| &question.key).collect();
        if keys.len() < questions.len() {
            return Err("two have one key".into());
        }
        Ok(questions)
    }

    fn read(json: &Json) -> Result<Self, Cause> {
        let options = match &json["options"] {
            Json::Null => Vec::new(),
            Json::Array(items) if items.len() <= MAX_OPTIONS => {
                words(items, MAX_OPTION_BYTES).map_err(|cause| format!("an option {cause}"))?
            }
            _ => return Err(format!("options must be an array of at most {MAX_OPTIONS}").into()),
        };
        let key = word(&json["key"], usize::MAX)?.unwrap_or_default();
        let named_flag = |name: &str| flag(&json[name]).map_err(|_| format!("{name} must be true or false"));

        Ok(Self {
            key: question_key(&key)?,
            label: word(&json["label"], MAX_LABEL_BYTES).map_err(|cause| format!("the label {cause}"))?,
            options,
            multiple: named_flag("multiple")?,
            public: named_flag("public")?,
        })
    }
}

impl Answer {
    /// Reads an answer of any length. Fails with [`NO_VALUE`] if nothing was answered.
    pub fn read(json: &Json) -> Result<Self, Cause> {
        let Json::Array(items) = json else {
            return word(json, usize::MAX)?.map(Self::Text).ok_or(NO_VALUE);
        };
        let choices = words(items, usize::MAX)?;
        if choices.is_empty() {
            return Err(NO_VALUE);
        }
        Ok(Self::List(choices))
    }

    /// Like [`Self::read`], but refuses an answer that is too long to store.
    pub fn read_to_store(json: &Json) -> Result<Self, Cause> {
        let answer = Self::read(json)?;
        let fits = serde_json::to_vec(&answer).is_ok_and(|json| json.len() <= MAX_ANSWER_BYTES);
        if !fits {
            return Err(format!("is longer than {MAX_ANSWER_BYTES} bytes").into());
        }
        Ok(answer)
    }
}
