//! What the engine's Lua scripts share, and how their replies are read.

use crate::stores::redis::Script;
use crate::stores::{StoreError, StoreResult};

/// The same as `MAX_SCORE` in `shared.lua`.
pub const MAX_SCORE: i128 = 1 << 53;

/// A script that may use the functions of `shared.lua`.
pub fn script(flags: &str, body: &str) -> Script {
    Script::new(flags, &[include_str!("shared.lua"), body].concat())
}

/// Why a settler stops short.
pub enum Interruption {
    /// Another process is settling, or has changed what this process read.
    Overtaken,
    /// The keyspace has another layout by now.
    Outdated,
    Failed(StoreError),
}

pub type Settling<T> = Result<T, Interruption>;

impl From<StoreError> for Interruption {
    fn from(error: StoreError) -> Self {
        Self::Failed(error)
    }
}

impl Interruption {
    /// Reads a settling script's reply.
    pub fn check(reply: &str) -> Settling<()> {
        match reply {
            "done" => Ok(()),
            "outdated" => Err(Self::Outdated),
            _ => Err(Self::Overtaken),
        }
    }
}

/// Returns `false` if the work has to be tried again. Under a changed layout there is nothing left to do.
pub fn is_finished(result: Settling<()>) -> StoreResult<bool> {
    match result {
        Ok(()) | Err(Interruption::Outdated) => Ok(true),
        Err(Interruption::Overtaken) => Ok(false),
        Err(Interruption::Failed(error)) => Err(error),
    }
}
