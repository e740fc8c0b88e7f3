//! The engine against naive models, with no server.

mod merge;
mod scores;
