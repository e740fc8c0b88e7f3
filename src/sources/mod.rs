//! Where records come from, and where rejected records go.

pub mod files;
pub mod kafka;
