//! How long a partition's oldest uncounted record has waited. A record's own timestamp may say anything, so the delay
//! runs from the time when this worker first saw an end offset beyond the record.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const MAX_ENDS: usize = 3600;

struct SeenEnd {
    offset: i64,
    seen_at: Instant,
}

#[derive(Default)]
pub struct Delay {
    /// The partition's end offsets that the position has not reached yet, oldest first.
    ends: VecDeque<SeenEnd>,
}

impl Delay {
    pub fn measure(&mut self, position: i64, end: i64, now: Instant) -> Duration {
        // A log that has shrunk will never reach the ends that it had.
        self.ends.retain(|seen| position < seen.offset && seen.offset <= end);

        let is_new_end = self.ends.back().is_none_or(|latest| latest.offset < end);
        if is_new_end && position < end && self.ends.len() < MAX_ENDS {
            self.ends.push_back(SeenEnd { offset: end, seen_at: now });
        }

        self.ends.front().map_or(Duration::ZERO, |oldest| now - oldest.seen_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_lag_is_no_delay_and_a_long_catch_up_is() {
        let start = Instant::now();
        let mut delay = Delay::default();
        let mut delay_at =
            |second: u64, position, end| delay.measure(position, end, start + Duration::from_secs(second)).as_secs();
        assert_eq!([delay_at(0, 0, 100), delay_at(1, 100, 200), delay_at(2, 200, 900)], [0, 0, 0]);
        assert_eq!([delay_at(10, 500, 1000), delay_at(60, 950, 1100), delay_at(61, 1100, 1100)], [8, 50, 0]);
        assert_eq!([delay_at(70, 1100, 1200), delay_at(99, 0, 5)], [0, 0]);
    }
}
