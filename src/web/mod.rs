//! What the features' routes share: their declaration, tokens, answers, errors, query parameters and the in-process
//! cache.

mod answer;
mod cache;
mod cells;
pub mod csv;
mod problem;
mod query;
mod routes;
mod tokens;

pub use answer::Answer;
pub use cache::{CacheMeter, Origin, Recent};
pub use cells::Flavour;
pub use problem::{Code, Problem};
pub use query::{Query, id_in_path};
pub use routes::{Route, Routes};
pub use tokens::{Opening, Tokens};
