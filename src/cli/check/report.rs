//! The findings of `tallyd check`.

use serde::Serialize;

use crate::stores::StoreError;
use crate::terminal::printable;

/// The fix of a finding that needs none, or whose message already says what to do.
pub const NO_FIX: &str = "";

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Warning,
    /// Stops tallyd from working, or from being exact.
    Error,
}

#[derive(Serialize)]
struct Finding {
    level: Level,
    subject: String,
    message: String,
    mend: Option<String>,
}

impl Finding {
    fn for_people(&self) -> String {
        let level = match self.level {
            Level::Ok => "ok",
            Level::Warning => "warning",
            Level::Error => "ERROR",
        };

        let mut text = format!("{level:9}{}: {}\n", self.subject, printable(&self.message));
        if let Some(fix) = &self.mend {
            text += &format!("{:9}mend: {fix}\n", "");
        }
        text
    }
}

#[derive(Serialize)]
pub struct Report {
    /// Whether no finding is an error.
    ok: bool,
    findings: Vec<Finding>,
}

impl Report {
    pub fn new() -> Self {
        Self { ok: true, findings: Vec::new() }
    }

    pub fn is_ok(&self) -> bool {
        self.ok
    }

    pub fn finding_count(&self) -> usize {
        self.findings.len()
    }

    pub fn add_ok(&mut self, subject: &str, message: impl ToString) {
        self.add(Level::Ok, subject, message, NO_FIX);
    }

    pub fn add_warning(&mut self, subject: &str, message: impl ToString, fix: &str) {
        self.add(Level::Warning, subject, message, fix);
    }

    pub fn add_error(&mut self, subject: &str, message: impl ToString, fix: &str) {
        self.ok = false;
        self.add(Level::Error, subject, message, fix);
    }

    /// Leaves `fix` out for a `Fatal` error, whose message has its own fix.
    pub fn add_store_error(&mut self, subject: &str, error: &StoreError, fix: &str) {
        let message = error.to_string();
        let message = message.strip_prefix(&format!("{subject}: ")).unwrap_or(&message);
        let fix = if matches!(error, StoreError::Fatal(_)) { NO_FIX } else { fix };
        self.add_error(subject, message, fix);
    }

    fn add(&mut self, level: Level, subject: &str, message: impl ToString, fix: &str) {
        let mend = if fix.is_empty() { None } else { Some(fix.to_owned()) };
        self.findings.push(Finding { level, subject: subject.into(), message: message.to_string(), mend });
    }

    pub fn for_people(&self) -> String {
        self.findings.iter().map(Finding::for_people).collect()
    }
}
