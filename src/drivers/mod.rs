//! What moves records through the pipelines. Nothing here knows a feature.

mod feed;
mod file_watch;
pub mod rebuild;
pub mod replay;
mod resends;
mod sink;
pub mod worker;
