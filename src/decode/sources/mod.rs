//! The third step: each source that the settings name finds its value in the record, and fills a slot.

pub mod derived;
pub mod digest;
pub mod paths;
pub mod row_key;
pub mod source;
