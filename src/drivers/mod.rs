//! What moves records through the projections.

pub mod replay;
pub mod worker;
