//! Backfills from files, and rebuilds from topics, through the worker's own decode, fold and commit.

mod fingerprint;
mod loader;
mod rebuild;
mod timings;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
pub use loader::{Loader, Summary};
pub use rebuild::Rebuild;

use crate::stores::StoreResult;
use crate::stores::checkpoint::Commit;

/// Repeats a commit while a rebuild holds it back.
fn when_not_held(mut commit: impl FnMut() -> StoreResult<Commit>) -> Result<Commit> {
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(120) {
        match commit()? {
            Commit::Held => std::thread::sleep(Duration::from_millis(50)),
            other => return Ok(other),
        }
    }
    bail!("a rebuild has held commits back for two minutes")
}
