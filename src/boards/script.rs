//! What the engine's Lua scripts share, and how their replies are read.

use crate::stores::redis::Script;
use crate::stores::{StoreError, StoreResult};

/// A script that may use the functions of `shared.lua`.
pub fn script(flags: &str, body: &str) -> Script {
    Script::new(flags, &[include_str!("shared.lua"), body].concat())
}

/// Does `work` while Redis runs the commands that `waiting` sends, so that neither waits for the other.
pub async fn while_waiting<A, B>(waiting: impl Future<Output = A>, work: impl FnOnce() -> B) -> (A, B) {
    let working = async {
        // The connection's own task has to run before a command leaves.
        tokio::task::yield_now().await;
        work()
    };
    futures_util::future::join(waiting, working).await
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
