//! What the features' routes share: answers, errors, query parameters and the in-process cache.

mod answer;
mod cache;
mod problem;
mod query;

pub use answer::Answer;
pub use cache::{CacheMeter, Recent};
pub use problem::{Code, Problem};
pub use query::Query;
