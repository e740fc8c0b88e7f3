//! The bounds of periods and windows, in the default zone.

use chrono::{Datelike, Months, NaiveDate};

use crate::harness::events::{DAY, HOUR, day, midnight, monday};

pub fn is_window(period: &str) -> bool {
    period.starts_with(|first: char| first.is_ascii_digit())
}

fn window_step(window: &str) -> i64 {
    if window.ends_with('h') { HOUR } else { DAY }
}

/// The start and the end of the period that holds `time`, or of the window that ends with its hour or day.
pub fn bounds(period: &str, time: i64) -> (i64, i64) {
    let date = day(time);
    let months = |first: NaiveDate, count: u32| (midnight(first), midnight(first + Months::new(count)));
    match period {
        "hour" => (time / HOUR * HOUR, time / HOUR * HOUR + HOUR),
        "day" => (midnight(date), midnight(date) + DAY),
        "week" => (midnight(monday(date)), midnight(monday(date)) + 7 * DAY),
        "month" => months(date.with_day(1).unwrap(), 1),
        "year" => months(date.with_ordinal(1).unwrap(), 12),
        "all" => (i64::MIN, i64::MAX),
        window => {
            let (count, step) = (window[..window.len() - 1].parse::<i64>().unwrap(), window_step(window));
            let end = bounds(if step == HOUR { "hour" } else { "day" }, time).1;
            (end - count * step, end)
        }
    }
}

pub fn period_before(period: &str, time: i64) -> Option<(i64, i64)> {
    match period {
        "all" => None,
        window if is_window(window) => Some(bounds(window, time - window_step(window))),
        _ => Some(bounds(period, bounds(period, time).0 - 1)),
    }
}
