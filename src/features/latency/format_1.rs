//! Converts the response times of format 1, which format 2 left in place.
//!
//! Format 1 had one list for each day. Each element held the day's routes and its five minutes, without a service and
//! without detail.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use chrono::NaiveDate;

use super::chunk::{Cell, Chunk, SLOT, decode_after_id};
use super::days::read_list;
use super::histogram::Histogram;
use super::keys::{self, List, NO_SERVICE};
use crate::calendar::{Moment, Unit};
use crate::pipeline::periods::{Layout, PeriodStore};
use crate::stores::StoreResult;
use crate::stores::redis::Script;

static CONVERT: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("format_1.lua")));

/// The histograms by route, and by the Unix time at which their five minutes start.
type StoredElement = (Vec<(String, Histogram)>, BTreeMap<i64, Histogram>);

/// One day, as the current format stores it.
#[derive(Default)]
struct Converted {
    timings: u64,
    routes: Vec<Vec<u8>>,
    slots: Vec<Vec<u8>>,
}

impl Converted {
    fn add(&mut self, element: Vec<u8>, day_start: Moment) {
        let Ok((routes, slots)) = decode_after_id::<StoredElement>(&element) else {
            // The day stays damaged, so that readers say so and a rebuild can replace it.
            self.routes.push(element.clone());
            self.slots.push(element);
            return;
        };

        let mut by_route = Chunk::default();
        for (route, histogram) in routes {
            let name = by_route.names.len() as u32;
            self.timings = self.timings.saturating_add(histogram.count);
            by_route.names.push(route);
            by_route.cells.push(Cell { name, slot: 0, histogram });
        }
        self.routes.push(by_route.encode());

        let mut by_slot = Chunk { names: vec![String::new()], cells: Vec::new() };
        for (start, histogram) in slots {
            let slot = start.saturating_sub(day_start.seconds()) / (SLOT / Moment::SECOND);
            by_slot.cells.push(Cell { name: 0, slot: slot as u16, histogram });
        }
        self.slots.push(by_slot.encode());
    }
}

pub async fn migrate(store: &PeriodStore, layout: &Layout) -> StoreResult<()> {
    // A rebuild for a new `time_zone` migrates too, and may then be given up.
    let mut calendar = store.calendar.clone();
    if let Some(stored_zone) = store.other_zone().await?.and_then(|name| name.parse().ok()) {
        calendar.zone = stored_zone;
    }

    for period in store.periods().await? {
        if period.unit == Unit::Day {
            migrate_day(store, layout, period.first_day, calendar.start_of(period.first_day, 0)).await?;
        }
    }
    Ok(())
}

async fn migrate_day(store: &PeriodStore, layout: &Layout, day: NaiveDate, day_start: Moment) -> StoreResult<()> {
    let elements = read_list(&store.keyspace, &keys::format_1(day)).await?;
    if elements.is_empty() {
        return Ok(());
    }
    let mut converted = Converted::default();
    for element in elements {
        converted.add(element, day_start);
    }

    let mut call = layout.call(&store.calendar);
    for name in [
        keys::format_1(day),
        keys::services(day),
        keys::lacks_detail(day),
        List::Routes.name(day, NO_SERVICE),
        List::Slots.name(day, NO_SERVICE),
    ] {
        call.key(store.keyspace.key(name));
    }
    call.arg(NO_SERVICE).arg(converted.timings);
    call.arg(converted.routes.len()).arg(converted.routes);
    call.arg(converted.slots.len()).arg(converted.slots);
    store.keyspace.run(&CONVERT, &call).await
}
