//! What moves records through the pipelines. Nothing here knows a feature.

mod feed;
pub mod rebuild;
pub mod replay;
pub mod worker;
