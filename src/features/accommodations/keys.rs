//! The ranking's keys, without their prefix.

use chrono::NaiveDate;

/// Sorted set: cancellations whose reservation has not come, by time of arrival.
pub const WAITING_CANCELLATIONS: &str = "cancellations";

/// Sorted set, published.
pub fn daily(day: NaiveDate) -> String {
    format!("daily:{day}")
}

/// Sorted set, published.
pub fn weekly(monday: NaiveDate) -> String {
    format!("weekly:{monday}")
}

/// A week's hash of reservations, its weekly set, then its seven daily ones.
pub fn of_week(monday: NaiveDate) -> Vec<String> {
    [format!("reservations:{monday}"), weekly(monday)]
        .into_iter()
        .chain(monday.iter_days().take(7).map(daily))
        .collect()
}
