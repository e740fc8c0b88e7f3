//! Seeded events, and the counts that they should lead to.

use std::collections::{BTreeMap, VecDeque};
use std::f64::consts::TAU;

use chrono::{DateTime, FixedOffset, NaiveDate};
use clap::{Args, ValueEnum};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::games::{GameShape, Games};
use crate::parts::{Event, skewed, stamp, uuid};
use crate::visits::Visits;

const ACCOMMODATIONS: u32 = 5_000;
const FIRST_RESERVATION_ID: u64 = 100_000_000;
/// How many earlier reservations a duplicate or a cancellation may refer to.
const REMEMBERED: usize = 10_000;
/// How many of the latest timings a duplicate may repeat.
const RECENT: usize = 1_000;
/// Asia/Seoul, which has no daylight saving time.
const ZONE: FixedOffset = FixedOffset::east_opt(9 * 3600).unwrap();

#[derive(Clone, Copy, ValueEnum)]
pub enum Kind {
    Timings,
    Reservations,
    Games,
    Visits,
}

#[derive(Clone, Copy, Args)]
pub struct Shape {
    #[arg(long)]
    kind: Kind,
    #[arg(long, default_value_t = 50)]
    routes: u32,
    /// Timings name one of this many equally busy services, each with `routes` routes of its own
    #[arg(long, default_value_t = 0)]
    services: u32,
    /// Timings and games have an id, which is their key too, and a tenth of them are duplicates
    #[arg(long)]
    ids: bool,
    /// Every other timing goes round the routes, so that none is left out
    #[arg(long)]
    every_route: bool,
    /// Reservations have random UUIDs in place of consecutive numbers
    #[arg(long)]
    uuids: bool,
    /// Timings are in the shape of another team's log, which needs a mapping
    #[arg(long)]
    foreign: bool,
    #[command(flatten)]
    games: GameShape,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Clone, Copy)]
struct Reservation {
    id: u64,
    accommodation: u32,
    at: DateTime<FixedOffset>,
}

/// Counts by day and by route or accommodation.
type Counts = BTreeMap<(NaiveDate, u32), i64>;

pub struct Generator {
    shape: Shape,
    rng: Rng,
    standing: Vec<Reservation>,
    /// Timings with ids, and where each was counted.
    recent: VecDeque<(Event, (NaiveDate, u32))>,
    events: u64,
    reservations: u64,
    exact: Counts,
    duplicates: Counts,
    cancellations: Counts,
    games: Games,
    visits: Visits,
}

impl Generator {
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            rng: Rng::with_seed(shape.seed),
            standing: Vec::new(),
            recent: VecDeque::new(),
            events: 0,
            reservations: 0,
            exact: Counts::new(),
            duplicates: Counts::new(),
            cancellations: Counts::new(),
            games: Games::new(shape.games, shape.ids),
            visits: Visits::default(),
        }
    }

    pub fn event_at(&mut self, epoch_ms: i64) -> Event {
        let at = DateTime::from_timestamp_millis(epoch_ms).expect("a time near the present").with_timezone(&ZONE);
        self.events += 1;
        match self.shape.kind {
            Kind::Timings if !self.recent.is_empty() && self.rng.u8(0..10) == 0 => self.duplicate_timing(),
            Kind::Timings => self.timing(at),
            Kind::Reservations => match self.rng.u8(0..10) {
                0 if !self.standing.is_empty() => self.duplicate(),
                1 if !self.standing.is_empty() => self.cancellation(at),
                _ => self.reservation(at),
            },
            Kind::Games => self.games.event_at(&mut self.rng, at),
            Kind::Visits => self.visits.event_at(&mut self.rng, at),
        }
    }

    /// The counts of the events so far, keyed `<date>|<route or accommodation>`. A consumer that does
    /// not deduplicate should arrive at `exact` plus `duplicates`. The `cancellations` are already
    /// taken off `exact`. Games and visits are not summed, and have `boards` in place of counts.
    pub fn truth(&self) -> Value {
        let boards = match self.shape.kind {
            Kind::Timings | Kind::Reservations => json!({}),
            Kind::Games => self.games.boards(),
            Kind::Visits => self.visits.boards(),
        };
        json!({
            "events": self.events,
            "reservations": self.reservations,
            "exact": self.named(&self.exact),
            "duplicates": self.named(&self.duplicates),
            "cancellations": self.named(&self.cancellations),
            "boards": boards,
        })
    }

    fn named(&self, counts: &Counts) -> BTreeMap<String, i64> {
        let name = |day: NaiveDate, id: u32| match self.shape.kind {
            Kind::Timings => format!("{day}|GET /api/v1/resource-{id}/{{id}}"),
            _ => format!("{day}|{id}"),
        };
        counts.iter().map(|(&(day, id), &count)| (name(day, id), count)).collect()
    }

    fn timing(&mut self, at: DateTime<FixedOffset>) -> Event {
        let route = if self.shape.every_route && self.events % 2 == 1 {
            (self.events / 2 % u64::from(self.shape.routes)) as u32 + 1
        } else {
            skewed(&mut self.rng, self.shape.routes)
        };
        let service = (self.shape.services > 0).then(|| self.rng.u32(0..self.shape.services));
        let route = route + service.unwrap_or(0) * self.shape.routes;
        let median_us = f64::from(5_000 + route * 37 % 100 * 1_000);
        let micros = (median_us * (0.8 * self.normal()).exp()) as u64;
        let status = if self.rng.u8(0..200) == 0 { 500 } else { 200 };
        *self.exact.entry((at.date_naive(), route)).or_default() += 1;
        if self.shape.foreign {
            let http = format!(r#"{{"verb":"GET","template":"/api/v1/resource-{route}/{{id}}","code":"{status}"}}"#);
            let seconds = micros / 1_000_000;
            let fraction = micros % 1_000_000;
            let value = format!(r#"{{"ts":"{}","http":{http},"took":{seconds}.{fraction:06}}}"#, stamp(at));
            return Event { key: None, value };
        }
        let key = self.shape.ids.then(|| uuid(self.events));
        let service_field = service.map_or_else(String::new, |number| format!(r#","service":"service-{number}""#));
        let id_field = key.as_ref().map_or_else(String::new, |id| format!(r#","requestId":"{id}""#));
        let value = format!(
            concat!(
                r#"{{"type":"request.timed","method":"GET","route":"/api/v1/resource-{}/{{id}}","#,
                r#""status":{},"durationMs":{}.{:03},"occurredAt":"{}"{}{}}}"#
            ),
            route,
            status,
            micros / 1_000,
            micros % 1_000,
            stamp(at),
            service_field,
            id_field
        );
        let event = Event { key, value };
        if self.shape.ids {
            self.recent.truncate(RECENT - 1);
            self.recent.push_front((event.clone(), (at.date_naive(), route)));
        }
        event
    }

    fn duplicate_timing(&mut self) -> Event {
        let index = self.rng.usize(0..self.recent.len());
        let (event, cell) = self.recent[index].clone();
        *self.duplicates.entry(cell).or_default() += 1;
        event
    }

    fn reservation(&mut self, at: DateTime<FixedOffset>) -> Event {
        let id = FIRST_RESERVATION_ID + self.reservations;
        let reservation = Reservation { id, accommodation: skewed(&mut self.rng, ACCOMMODATIONS), at };
        self.reservations += 1;
        if self.standing.len() == REMEMBERED {
            let forgotten = self.rng.usize(0..REMEMBERED);
            self.standing.swap_remove(forgotten);
        }
        self.standing.push(reservation);
        *self.exact.entry(reservation.cell()).or_default() += 1;
        reservation.event(self.shape, "reservation.created", "")
    }

    fn duplicate(&mut self) -> Event {
        let index = self.rng.usize(0..self.standing.len());
        let reservation = self.standing[index];
        *self.duplicates.entry(reservation.cell()).or_default() += 1;
        reservation.event(self.shape, "reservation.created", "")
    }

    fn cancellation(&mut self, at: DateTime<FixedOffset>) -> Event {
        let index = self.rng.usize(0..self.standing.len());
        let reservation = self.standing.swap_remove(index);
        *self.exact.entry(reservation.cell()).or_default() -= 1;
        *self.cancellations.entry(reservation.cell()).or_default() += 1;
        reservation.event(self.shape, "reservation.cancelled", &format!(r#","occurredAt":"{}""#, stamp(at)))
    }

    /// A standard normal value, by the Box-Muller transform.
    fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.rng.f64()).ln()).sqrt() * (TAU * self.rng.f64()).cos()
    }
}

impl Reservation {
    fn cell(&self) -> (NaiveDate, u32) {
        (self.at.date_naive(), self.accommodation)
    }

    /// A cancellation repeats the accommodation and the time, since a peer that keeps no state
    /// could not otherwise tell which score to lower.
    fn event(&self, shape: Shape, name: &str, more_fields: &str) -> Event {
        let key = if shape.uuids { uuid(self.id) } else { self.id.to_string() };
        let id = if shape.uuids { format!("\"{key}\"") } else { key.clone() };
        let value = format!(
            r#"{{"type":"{name}","reservationId":{id},"accommodationId":{},"reservedAt":"{}"{more_fields}}}"#,
            self.accommodation,
            stamp(self.at)
        );
        Event { key: Some(key), value }
    }
}
