//! The one reader of rankings, both declared and built in.
//!
//! 1. `answers` shares one read among requests that are alike, and keeps the last read for when a store is down. A
//!    feature's [`Presenter`] gives the read its shape.
//! 2. `ranking` reads. Redis ranks the rows itself, unless the ranking has a `catalog` or the question is a search.
//! 3. Otherwise the `mirror` ranks them. It keeps in this process a copy of each board that is being read.

mod answers;
mod catalog;
mod catalog_changes;
mod content;
mod history;
mod mirror;
mod question;
mod ranking;

pub use answers::{Presenter, Reader};
pub use catalog::{Catalog, Entry};
pub use catalog_changes::Changes;
pub use content::{BoardState, Content, Failure, JoinedRow};
pub use history::{History, HistoryParameters, read_history};
pub use question::{Filter, MAX_SEARCH_BYTES, Page, Question, Slice, Subject};
pub use ranking::{Ranking, bounds_of};
