//! The kinds of score. Each kind says what one line adds to a [`Tally`], and which score a tally has. Tallies of all
//! kinds are added and subtracted in the same way. Nothing here knows Redis.

mod average;
mod cell;
mod distinct;
mod latest;
mod line;
mod max;
mod min;
mod pages;
mod score;
mod scorer;
mod sum;
mod tally;

pub use cell::{Cell, SpillChanges};
pub use line::{HourOfDay, ScoredLine, time_of_arrival};
pub use pages::{Page, PageChanges};
pub use score::Listing;
pub use scorer::Scorer;
pub use tally::Tally;
