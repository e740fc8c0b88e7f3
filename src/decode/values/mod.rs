//! The last step: the text of a field, read as an id, a number, a duration or a time.

pub mod duration;
pub mod number;
pub mod rows;
pub mod time;
pub mod time_text;
pub mod value;
