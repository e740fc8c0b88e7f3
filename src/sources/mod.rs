//! Where records come from, and where rejected ones go.

pub mod files;
pub mod kafka;
