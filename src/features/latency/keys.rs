//! The keys of response times, without their prefix.

use chrono::NaiveDate;

/// List of segments, whose sum is the day.
pub fn segments(day: NaiveDate) -> String {
    format!("histograms:{day}")
}

/// List of milliseconds, published.
pub fn samples(day: NaiveDate) -> String {
    format!("api:response-time:{day}")
}

/// Hash: for each chunk of each replayed file, a bitmap of the lines that the day includes.
pub fn counted_lines(day: NaiveDate) -> String {
    format!("counted:{day}")
}

/// Hash: the fingerprints of the replayed files that start with one record.
pub fn files(first_record: u128) -> String {
    format!("files:{first_record:032x}")
}
