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
    pub fn merge(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.errors = self.errors.saturating_add(other.errors);
        self.sum = self.sum.saturating_add(other.sum);
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
        let mut merged = Vec::with_capacity(self.buckets.len().max(other.buckets.len()));
        let mut ours = self.buckets.iter().copied().peekable();
        for &(bucket, count) in &other.buckets {
            merged.extend(std::iter::from_fn(|| ours.next_if(|(own, _)| *own < bucket)));
            let own = ours.next_if(|(own, _)| *own == bucket).map_or(0, |(_, count)| count);
            merged.push((bucket, count.saturating_add(own)));
        }
        merged.extend(ours);
        self.buckets = merged;
    }

    pub fn percentile(&self, percent: u8) -> Option<u64> {
        let mut left = nearest_rank(self.count, percent);
        let (bucket, _) = self.buckets.iter().find(|(_, count)| {
            left = left.saturating_sub(*count);
            left == 0
        })?;
        Some(middle_of(*bucket).max(self.min).min(self.max))
    }

    pub fn size(&self) -> usize {
        size_of::<Self>() + size_of_val(self.buckets.as_slice())
    }
}

/// A histogram being filled. Adding is a push; the counting is done once, at the end.
#[derive(Default)]
pub struct Recorder {
    totals: Histogram,
    buckets: Vec<u16>,
}

impl Recorder {
    pub fn add(&mut self, micros: u64, is_error: bool) {
        let totals = &mut self.totals;
        totals.errors += u64::from(is_error);
        totals.sum += u128::from(micros);
        (totals.min, totals.max) = (totals.min.min(micros), totals.max.max(micros));
        self.buckets.push(bucket_of(micros));
    }

    pub fn histogram(&mut self) -> Histogram {
        self.buckets.sort_unstable();
        let buckets = self.buckets.chunk_by(u16::eq).map(|run| (run[0], run.len() as u64)).collect();
        Histogram { count: self.buckets.len() as u64, buckets, ..self.totals }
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
        let (mut whole, mut parts) = (Recorder::default(), [(); 5].map(|()| Recorder::default()));
        for _ in 0..2000 {
            let (micros, is_error) = (rng.u64(..1_000_000) >> rng.u8(..12), rng.bool());
            whole.add(micros, is_error);
            parts[rng.usize(..4)].add(micros, is_error);
        }
        let mut merged = Histogram::default();
        parts.iter_mut().for_each(|part| merged.merge(&part.histogram()));
        assert_eq!(merged, whole.histogram());
    }

    #[test]
    fn percentiles_are_nearest_rank() {
        let mut recorder = Recorder::default();
        assert_eq!(recorder.histogram().percentile(50), None);
        (1..=10).for_each(|micros| recorder.add(micros, false));
        assert_eq!([50, 90, 95].map(|percent| recorder.histogram().percentile(percent)), [Some(5), Some(9), Some(10)]);
    }
}
