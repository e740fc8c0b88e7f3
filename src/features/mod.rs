//! One folder for each feature.

pub mod accommodations;
pub mod forms;
pub mod latency;
