//! Durations in microseconds, in buckets that are 1/64 of a power of two wide. A bucket's middle is
//! within 0.8% of all in it, and below 128 µs a bucket is one value.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    pub count: u64,
    pub errors: u64,
    pub sum: u128,
    pub min: u64,
    pub max: u64,
    /// Each bucket in use and its count, in order.
    buckets: Vec<(u16, u64)>,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { count: 0, errors: 0, sum: 0, min: u64::MAX, max: 0, buckets: Vec::new() }
    }
}

fn bucket_of(micros: u64) -> u16 {
    let shift = (micros | 64).ilog2() - 6;
    (shift * 64) as u16 + (micros >> shift) as u16
}

fn middle_of(bucket: u16) -> u64 {
    let shift = (u32::from(bucket) / 64).clamp(1, 57) - 1;
    ((u64::from(bucket) - u64::from(shift) * 64) << shift) + ((1 << shift) >> 1)
}

/// The place, from 1, of a percentile among `count` sorted values.
pub fn nearest_rank(count: u64, percent: u8) -> u64 {
    (u128::from(count) * u128::from(percent)).div_ceil(100) as u64
}

impl Histogram {
    /// Of microseconds in rising order, each with whether it was an error.
    pub fn of_sorted(timings: impl Iterator<Item = (u64, bool)>) -> Self {
        let mut all = Self::default();
        for (micros, is_error) in timings {
            all.count = all.count + 1;
            all.errors = all.errors + u64::from(is_error);
            all.sum = all.sum + u128::from(micros);
            all.min = all.min.min(micros);
            all.max = micros;
            match all.buckets.last_mut() {
                Some((bucket, count)) if *bucket == bucket_of(micros) => *count += 1,
                _ => all.buckets.push((bucket_of(micros), 1)),
            }
        }
        all
    }

    /// One that has no durations.
    pub fn of_counts(count: u64, errors: u64) -> Self {
        Self { count, errors, min: 0, ..Self::default() }
    }

    /// For storing: each bucket becomes its distance from the one before, which mostly takes one byte.
    pub fn pack(&mut self) {
        self.buckets.iter_mut().fold(0, |before, (bucket, _)| std::mem::replace(bucket, bucket.wrapping_sub(before)));
    }

    pub fn unpack(&mut self) {
        for at in 1..self.buckets.len() {
            self.buckets[at].0 = self.buckets[at].0.wrapping_add(self.buckets[at - 1].0);
        }
    }

    pub fn absorb(&mut self, other: Self) {
        if self.count == 0 {
            return *self = other;
        }
        self.count = self.count.saturating_add(other.count);
        self.errors = self.errors.saturating_add(other.errors);
        self.sum = self.sum.saturating_add(other.sum);
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        // Mostly it has the other's buckets already.
        let known = self.buckets.len();
        let mut at = 0;
        for (bucket, count) in other.buckets {
            at += self.buckets[at..known].iter().take_while(|(own, _)| *own < bucket).count();
            match self.buckets[..known].get_mut(at) {
                Some((own, sum)) if *own == bucket => *sum = sum.saturating_add(count),
                _ => self.buckets.push((bucket, count)),
            }
        }
        if self.buckets.len() > known {
            self.buckets.sort_by_key(|(bucket, _)| *bucket);
        }
    }

    pub fn percentile(&self, percent: u8) -> Option<u64> {
        let mut left = nearest_rank(self.count, percent);
        let (bucket, _) = self.buckets.iter().find(|(_, count)| {
            left = left.saturating_sub(*count);
            left == 0
        })?;
        Some(middle_of(*bucket).max(self.min).min(self.max))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_s_middle_is_within_one_percent_of_its_values() {
        let mut rng = fastrand::Rng::with_seed(1);
        let random = (0..100_000).map(|_| 2f64.powf(rng.f64() * 36.4) as u64);
        for micros in (0..20_000).chain(random).chain([86_400_000_000]) {
            assert!(middle_of(bucket_of(micros)).abs_diff(micros) * 125 <= micros, "{micros}");
        }
    }

    #[test]
    fn merging_parts_gives_the_histogram_of_the_whole() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut all = Vec::from_iter((0..2000).map(|_| (rng.u64(..1_000_000) >> rng.u8(..12), rng.bool())));
        let of = |timings: &mut [(u64, bool)]| {
            timings.sort_unstable();
            Histogram::of_sorted(timings.iter().copied())
        };
        let mut merged = Histogram::default();
        for mut part in all.chunks_mut(333).map(of) {
            part.pack();
            part.unpack();
            merged.absorb(part);
        }
        assert_eq!(merged, of(&mut all));
    }

    #[test]
    fn percentiles_are_nearest_rank() {
        assert_eq!(Histogram::default().percentile(50), None);
        let histogram = Histogram::of_sorted((1..=10).map(|micros| (micros, false)));
        assert_eq!([50, 90, 95].map(|percent| histogram.percentile(percent)), [Some(5), Some(9), Some(10)]);
    }
}
