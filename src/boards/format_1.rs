//! Converts the reservations that format 1 remembered.
//!
//! Format 1 had a hash `reservations:<Monday>` for each week. A field's name is a stem: what some ids share before
//! their last byte. For each of those ids the field's value has a line feed, the last byte, and then either `x` for a
//! cancelled reservation, or the weekday from 1 to 7 and the accommodation's id.
//!
//! The sorted set `cancellations` had the cancellations that came without their reservation. Their score is the Unix
//! time of their arrival.

use chrono::NaiveDate;

use super::entry::{self, IdHasher};
use super::migration::{Source, drain};
use super::state::{IdState, Line, Precedence, StoredVersion, TieRule, UNKNOWN_HOUR, Worth, day_number};
use crate::calendar::Moment;

use crate::pipeline::periods::{Layout, PeriodStore};
use crate::stores::StoreResult;

struct Migration<'a> {
    store: &'a PeriodStore,
    layout: &'a Layout,
    hasher: IdHasher,
}

pub async fn migrate(store: &PeriodStore, layout: &Layout, mondays: &[NaiveDate]) -> StoreResult<()> {
    let migration = Migration { store, layout, hasher: IdHasher::new(&layout.salt) };
    for monday in mondays {
        let convert = |stem: &[u8], lines: &[u8], out: &mut Vec<u8>| {
            migration.reservations(*monday, stem, lines, out);
            Ok(())
        };
        drain(store, layout, Source::hash(&format!("reservations:{monday}")), convert).await?;
    }

    let convert = |id: &[u8], time: &[u8], out: &mut Vec<u8>| {
        migration.cancellation(id, time, out);
        Ok(())
    };
    drain(store, layout, Source::sorted_set("cancellations"), convert).await
}

impl Migration<'_> {
    fn state(&self, last_day: u16) -> IdState<'static> {
        IdState { tie_rule: TieRule::OneLine, generation: self.layout.generation, last_day, ..IdState::default() }
    }

    fn cancelled(&self, last_day: u16) -> IdState<'static> {
        let precedence = Precedence { version: StoredVersion::Final, is_retraction: true, ..Precedence::default() };
        IdState { precedence, ..self.state(last_day) }
    }

    /// Appends an entry to `out` for each id of one field.
    fn reservations(&self, monday: NaiveDate, stem: &[u8], lines: &[u8], out: &mut Vec<u8>) {
        for (last_byte, reservation) in lines.split(|byte| *byte == b'\n').filter_map(<[u8]>::split_first) {
            let id = self.hasher.hash(&[stem, &[*last_byte]].concat());
            let [weekday @ b'1'..=b'7', item @ ..] = reservation else {
                let sunday = day_number(monday) + 6;
                entry::write(out, &id, &self.cancelled(sunday));
                continue;
            };

            let day = day_number(monday) + u16::from(weekday - b'1');
            let worth = Some(Worth { day, hour: UNKNOWN_HOUR, weight: 1, ..Worth::default() });
            let line = Line { item: std::str::from_utf8(item).unwrap_or_default(), worth, ..Line::default() };
            entry::write(out, &id, &IdState { lines: [line].into(), ..self.state(day) });
        }
    }

    /// Appends the entry of a cancellation that came without its reservation.
    fn cancellation(&self, id: &[u8], time: &[u8], out: &mut Vec<u8>) {
        let seconds: Option<i64> = std::str::from_utf8(time).ok().and_then(|time| time.parse().ok());
        let arrival =
            seconds.map_or(self.store.calendar.now(), |seconds| Moment::from_millis(seconds.saturating_mul(1000)));
        let last_day = day_number(self.store.calendar.day_of(arrival)).saturating_add(1);
        entry::write(out, &self.hasher.hash(id), &self.cancelled(last_day));
    }
}
