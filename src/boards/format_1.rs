//! Moves the reservations that format 1 remembered into the ledger. The boards count them already.
//!
//! It had a hash `reservations:<Monday>` for each week. A field's name is ids without their last byte, and
//! its value has for each of them a line feed, that byte, and either `x` for cancelled or the weekday
//! from 1 to 7 and the accommodation's id. The sorted set `cancellations` had those that came alone, by the
//! Unix time of their arrival.

use std::time::Duration;

use chrono::{Days, NaiveDate};

use super::entry::{self, Cell, IdHasher, Stated, UNKNOWN_HOUR, day_number};
use super::keys;
use super::writer::{COMMIT, MAX_ENTRIES};
use crate::calendar::Moment;
use crate::pipeline::periods::{Layout, PeriodStore};
use crate::stores::StoreResult;
use crate::stores::checkpoint::Commit;

struct Migration<'a> {
    store: &'a PeriodStore,
    layout: &'a Layout,
    hasher: IdHasher,
}

pub async fn migrate(store: &PeriodStore, layout: &Layout, mondays: &[NaiveDate]) -> StoreResult<()> {
    let migration = Migration { store, layout, hasher: IdHasher::new(&layout.salt) };
    for monday in mondays {
        let convert = |stem: &[u8], lines: &[u8], out: &mut Vec<u8>| migration.reservations(*monday, stem, lines, out);
        migration.drain(&format!("reservations:{monday}"), ("HSCAN", "HDEL"), convert).await?;
    }
    migration.drain("cancellations", ("ZSCAN", "ZREM"), |id, time, out| migration.cancellation(id, time, out)).await
}

impl Migration<'_> {
    /// Appends the entries to `out`, and returns how many.
    fn reservations(&self, monday: NaiveDate, stem: &[u8], lines: &[u8], out: &mut Vec<u8>) -> usize {
        let mut count = 0;
        for (last_byte, place) in lines.split(|byte| *byte == b'\n').filter_map(<[u8]>::split_first) {
            let (weekday, state) = match place {
                [weekday @ b'1'..=b'7', item @ ..] => {
                    let (day, item) =
                        (day_number(monday) + u16::from(weekday - b'1'), std::str::from_utf8(item).unwrap_or_default());
                    (
                        weekday - b'1',
                        Stated::Counts(Cell { day, hour: UNKNOWN_HOUR, item, segments: "", weight: 1 }, None),
                    )
                }
                _ => (6, Stated::Retracted),
            };
            let id = self.hasher.hash(&[stem, &[*last_byte]].concat());
            entry::write(out, id, self.layout.generation, day_number(monday + Days::new(weekday.into())), None, state);
            count += 1;
        }
        count
    }

    fn cancellation(&self, id: &[u8], time: &[u8], out: &mut Vec<u8>) -> usize {
        let seconds: Option<i64> = std::str::from_utf8(time).ok().and_then(|time| time.parse().ok());
        let arrival =
            seconds.map_or(self.store.calendar.now(), |seconds| Moment::from_millis(seconds.saturating_mul(1000)));
        let last_day = day_number(self.store.calendar.day_of(arrival)).saturating_add(1);
        entry::write(out, self.hasher.hash(id), self.layout.generation, last_day, None, Stated::Retracted);
        1
    }

    /// Each script that adds entries also removes what they came from, so the key is gone when all is done.
    async fn drain(
        &self,
        name: &str,
        (scan, remove): (&str, &str),
        convert: impl Fn(&[u8], &[u8], &mut Vec<u8>) -> usize,
    ) -> StoreResult<()> {
        let (keyspace, mut cursor) = (&self.store.keyspace, 0);
        while keyspace.redis.run(redis::cmd("EXISTS").arg(keyspace.key(name))).await? {
            let page: Vec<(Vec<u8>, Vec<u8>)>;
            (cursor, page) = keyspace.scan_page(scan, name, cursor).await?;
            let mut members = page.iter().peekable();
            while members.peek().is_some() {
                let (mut entries, mut count, mut converted) = (Vec::new(), 0, Vec::new());
                while let Some((member, value)) = members.next_if(|_| count < MAX_ENTRIES) {
                    count += convert(member, value, &mut entries);
                    converted.push(member);
                }
                let mut call = self.layout.call(&self.store.calendar);
                call.key(keyspace.key(keys::LEDGER)).key(keyspace.key(keys::JOURNAL)).key(keyspace.key(name));
                match keyspace.commit(&COMMIT, call.arg("").arg(entries).arg(remove).arg(converted)).await? {
                    Commit::Done => {}
                    Commit::Held => tokio::time::sleep(Duration::from_millis(100)).await,
                    // Another process has finished the migration.
                    Commit::Conflict => return Ok(()),
                }
            }
        }
        Ok(())
    }
}
