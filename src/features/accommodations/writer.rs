//! The projection of reservations into Redis.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use async_trait::async_trait;
use chrono::NaiveDate;

use super::keys;
use super::rules::{self, Batch};
use crate::calendar::{Calendar, Moment, monday_of};
use crate::decode::Event;
use crate::pipeline::{Outcome, Periods, Projection};
use crate::stores::checkpoint::{Checkpoints, Commit, Move};
use crate::stores::redis::{Call, Script, Space};
use crate::stores::{StoreResult, unique_token};

static COMMIT: LazyLock<Script> = LazyLock::new(|| Script::new("", include_str!("commit.lua")));

/// These keep a script under about 10 ms: each reservation is looked for in every week.
const MAX_RESERVATIONS: usize = 1000;
const MAX_LOOKUPS: usize = 8000;

pub struct Writer {
    space: Space,
    calendar: Calendar,
    retention_days: u32,
    batch: Batch,
    /// Those that the script is given. It says when Redis has another.
    weeks: BTreeSet<NaiveDate>,
}

impl Writer {
    pub fn new(space: Space, calendar: Calendar, retention_days: u32) -> Self {
        Self { space, calendar, retention_days, batch: Batch::default(), weeks: BTreeSet::new() }
    }

    /// How long a cancellation waits: until a reservation made up to a day after it has expired.
    fn patience(&self) -> i64 {
        i64::from(self.retention_days + 9) * Moment::DAY
    }

    fn call(&self, moves: &[Move]) -> Call {
        let mut call = self.space.moving(moves);
        call.key(self.space.key(keys::WAITING_CANCELLATIONS));
        call.arg(unique_token()).arg(self.calendar.now().seconds()).arg(self.patience() / Moment::SECOND);
        let weeks: Vec<NaiveDate> = self.weeks.iter().copied().collect();
        call.arg(weeks.len());
        for monday in &weeks {
            call.arg(monday.to_string()).arg(self.expiry(*monday).seconds());
            for key in keys::of_week(*monday) {
                call.key(self.space.key(key));
            }
        }
        call.arg(self.batch.0.len());
        for id in self.batch.0.keys() {
            call.arg(id);
        }
        for reservation in self.batch.0.values() {
            call.arg(reservation.made.as_ref().map_or(0, |(monday, _)| weeks.partition_point(|week| week <= monday)));
        }
        for reservation in self.batch.0.values() {
            call.arg(reservation.made.as_ref().filter(|_| !reservation.cancelled).map_or("x", |(_, place)| place));
        }
        call
    }

    /// A sorted set's members and scores, in pieces that do not hold Redis up.
    async fn scan(&self, key: &str) -> StoreResult<Vec<(String, f64)>> {
        let (mut members, mut cursor) = (std::collections::HashMap::new(), 0u64);
        loop {
            let mut command = redis::cmd("ZSCAN");
            let page: Vec<(String, f64)>;
            (cursor, page) =
                self.space.redis.run(command.arg(self.space.key(key)).arg(cursor).arg("COUNT").arg(2000)).await?;
            members.extend(page);
            if cursor == 0 {
                return Ok(members.into_iter().collect());
            }
        }
    }
}

#[async_trait]
impl Projection for Writer {
    fn fold(&mut self, event: Event<'_>, now: Moment) -> Outcome {
        match event {
            Event::Reservation(reservation) => {
                let day = self.calendar.day_of(reservation.reserved_at);
                // Anything younger than the retention is kept, whatever its week.
                let is_old = now.0 - reservation.reserved_at.0 > (i64::from(self.retention_days) - 1) * Moment::DAY;
                if is_old && self.expiry(monday_of(day)) <= now {
                    return Outcome::Expired;
                }
                self.weeks.insert(monday_of(day));
                let (id, cancelled) = (reservation.reservation_id.into_string(), reservation.cancelled_at.is_some());
                self.batch.create(id, day, reservation.accommodation_id.as_str(), cancelled);
            }
            Event::Cancellation { reservation_id } => self.batch.cancel(reservation_id.into_string()),
            _ => return Outcome::Ignored,
        }
        Outcome::Applied
    }

    fn is_full(&self) -> bool {
        self.batch.0.len() >= (MAX_LOOKUPS / self.weeks.len().max(1)).clamp(20, MAX_RESERVATIONS)
    }

    fn clear(&mut self) {
        self.batch.0.clear();
    }

    async fn checkpoints(&mut self) -> StoreResult<Checkpoints> {
        self.space.checkpoints(&self.space.key("checkpoints")).await
    }

    async fn commit(&mut self, moves: &[Move]) -> StoreResult<Commit> {
        if self.batch.0.is_empty() && moves.is_empty() {
            return Ok(Commit::Done);
        }
        loop {
            let reply: String = self.space.run(&COMMIT, &self.call(moves)).await?;
            if reply != "weeks" {
                let commit = Commit::from_reply(&reply)?;
                if commit == Commit::Done {
                    self.clear();
                    // The script has dropped these from its list, or will ask for them again.
                    let now = self.calendar.now();
                    while self.weeks.first().is_some_and(|monday| self.expiry(*monday) < now) {
                        self.weeks.pop_first();
                    }
                }
                return Ok(commit);
            }
            let of_batch = self.batch.0.values().filter_map(|reservation| Some(reservation.made.as_ref()?.0));
            self.weeks = self.space.periods().await?.into_iter().chain(of_batch).collect();
        }
    }
}

#[async_trait]
impl Periods for Writer {
    const TOTAL_OF: &'static str = "reservations in the week of";

    fn space(&self) -> &Space {
        &self.space
    }

    fn on(&self, space: Space) -> Self {
        Self::new(space, self.calendar.clone(), self.retention_days)
    }

    fn period_of(day: NaiveDate) -> NaiveDate {
        monday_of(day)
    }

    fn keys(monday: NaiveDate) -> Vec<String> {
        keys::of_week(monday)
    }

    fn expiry(&self, monday: NaiveDate) -> Moment {
        rules::expiry(&self.calendar, monday, self.retention_days)
    }

    async fn total(&self, monday: NaiveDate) -> StoreResult<u64> {
        Ok(self.scan(&keys::weekly(monday)).await?.iter().map(|(_, score)| score).sum::<f64>() as u64)
    }

    fn other_keys(&self) -> Vec<(String, Moment)> {
        vec![(keys::WAITING_CANCELLATIONS.into(), Moment(self.calendar.now().0 + self.patience()))]
    }

    /// A waiting cancellation may be for a week that is not rebuilt.
    async fn inherit(&self, live: &Self) -> StoreResult<()> {
        static ADD: LazyLock<Script> = LazyLock::new(|| {
            Script::new("", "local name = key() call_chunked('ZADD', name, ARGV, args_read + 1, #ARGV) expire(name)")
        });
        for chunk in live.scan(keys::WAITING_CANCELLATIONS).await?.chunks(MAX_RESERVATIONS) {
            let mut call = Call::default();
            call.key(self.space.key(keys::WAITING_CANCELLATIONS));
            for (id, time) in chunk {
                call.arg(time).arg(id);
            }
            self.space.run::<()>(&ADD, &call).await?;
        }
        Ok(())
    }
}
