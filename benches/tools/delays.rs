//! What the probes print.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

/// Nearest-rank percentiles in milliseconds.
pub fn summary(mut delays: Vec<Duration>) -> Result<Value> {
    ensure!(!delays.is_empty(), "nothing was measured");
    delays.sort_unstable();
    let percentile = |percent: usize| delays[(delays.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3;
    Ok(json!({ "p50": percentile(50), "p99": percentile(99), "max": percentile(100) }))
}
