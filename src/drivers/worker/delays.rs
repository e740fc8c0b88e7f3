//! For how long a partition's oldest uncounted record has waited. It goes by when this worker first saw each end
//! of the partition, since records' own timestamps may say anything.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const MAX_ENDS: usize = 3600;

#[derive(Default)]
pub struct Delay(VecDeque<(i64, Instant)>);

impl Delay {
    pub fn measure(&mut self, position: i64, end: i64, now: Instant) -> Duration {
        // A log that has shrunk will never reach the ends that it had.
        self.0.retain(|(seen, _)| position < *seen && *seen <= end);
        if position < end && self.0.len() < MAX_ENDS && self.0.back().is_none_or(|(last, _)| *last < end) {
            self.0.push_back((end, now));
        }
        self.0.front().map_or(Duration::ZERO, |(_, seen_at)| now - *seen_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_lag_is_no_delay_and_a_long_catch_up_is() {
        let start = Instant::now();
        let mut delay = Delay::default();
        let mut at =
            |second: u64, position, end| delay.measure(position, end, start + Duration::from_secs(second)).as_secs();
        assert_eq!([at(0, 0, 100), at(1, 100, 200), at(2, 200, 900)], [0, 0, 0]);
        assert_eq!([at(10, 500, 1000), at(60, 950, 1100), at(61, 1100, 1100)], [8, 50, 0]);
        assert_eq!([at(70, 1100, 1200), at(99, 0, 5)], [0, 0]);
    }
}
