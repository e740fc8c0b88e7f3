//! Invented events: a week of history, then a trickle.

use chrono::{Datelike, Timelike};
use fastrand::Rng;

use crate::calendar::{Calendar, Moment};
use crate::decode::{Accommodation, Event, Form, Id, Reservation, Submission, Timing};

const MINUTE: i64 = 60 * Moment::SECOND;

/// Name, address and price. The third is closed, so the ranking skips it.
const PLACES: [(&str, &str, u32); 12] = [
    ("Bukchon Hanok Stay", "Jongno-gu, Seoul", 180_000),
    ("Haeundae Ocean Loft", "Haeundae-gu, Busan", 145_000),
    ("Old Harbour Inn", "Jung-gu, Incheon", 70_000),
    ("제주 돌담집", "Aewol-eup, Jeju", 120_000),
    ("Gyeongju Garden House", "Hwangnam-dong, Gyeongju", 98_000),
    ("Seorak Pine Lodge", "Sokcho, Gangwon", 135_000),
    ("Hongdae Studio 7", "Mapo-gu, Seoul", 76_000),
    ("전주 달빛 한옥", "Wansan-gu, Jeonju", 110_000),
    ("Yeosu Night View", "Dolsan-eup, Yeosu", 128_000),
    ("Gangneung Surf House", "Gangneung, Gangwon", 64_000),
    ("Damyang Bamboo Cabin", "Damyang, Jeollanam-do", 89_000),
    ("Namhae Terrace", "Namhae, Gyeongsangnam-do", 152_000),
];

/// Method, route and median milliseconds, the busiest first.
const ROUTES: [(&str, &str, f64); 8] = [
    ("GET", "/rooms/{id}", 14.0),
    ("GET", "/search", 62.0),
    ("GET", "/rooms/{id}/reviews", 24.0),
    ("GET", "/me", 6.0),
    ("POST", "/reservations", 95.0),
    ("POST", "/login", 48.0),
    ("POST", "/payments", 240.0),
    ("DELETE", "/reservations/{id}", 70.0),
];

/// Id, title and applicants so far. The last stays masked.
const FORMS: [(&str, &str, u32); 3] =
    [("1", "Coding club: new members", 143), ("2", "Volunteer trip to Jeju", 38), ("3", "Reading circle", 2)];

const FACULTIES: [&str; 6] = ["Engineering", "Business", "Humanities", "Natural Sciences", "Arts", "Education"];

pub struct Traffic<'a> {
    calendar: &'a Calendar,
    rng: Rng,
    serial: u64,
}

fn id(text: impl ToString) -> Option<Id<'static>> {
    Id::new(text.to_string()).ok()
}

impl<'a> Traffic<'a> {
    pub fn new(calendar: &'a Calendar) -> Self {
        Self { calendar, rng: Rng::with_seed(7), serial: 0 }
    }

    pub fn history(&mut self) -> Vec<Event<'static>> {
        let now = self.calendar.now();
        let days_ago = |days: i64| Moment(now.0 - days * Moment::DAY);
        let mut events: Vec<Option<Event<'static>>> = Vec::new();
        for (at, (name, address, price)) in PLACES.into_iter().enumerate() {
            events.push(id(at + 1).map(|accommodation_id| {
                Event::Accommodation(Box::new(Accommodation {
                    accommodation_id,
                    name: name.into(),
                    status: if at == 2 { "INACTIVE" } else { "ACTIVE" }.into(),
                    occurred_at: days_ago(60 - at as i64),
                    created_at: None,
                    image_url: None,
                    price: Some(price.into()),
                    address: Some(address.into()),
                }))
            }));
        }
        for (form, title, applicants) in FORMS {
            let (title, opens_at, closes_at) = (Some(title.into()), Some(days_ago(10)), Some(days_ago(-5)));
            events.push(
                id(form).map(|form_id| {
                    Event::Form(Form { form_id, occurred_at: days_ago(11), title, opens_at, closes_at })
                }),
            );
            for _ in 0..applicants {
                let age = (self.rng.f64().sqrt() * 10.0 * Moment::DAY as f64) as i64;
                events.push(self.submission(form, Moment(now.0 - age)));
            }
        }
        for time in (days_ago(7).0..now.0).step_by(MINUTE as usize).map(Moment) {
            let load = self.load(time);
            if self.rng.f64() < 0.2 + 0.4 * load {
                events.push(self.reservation(time));
            }
            // Today is dense enough for a smooth chart; the days before are thin, so that the start is quick.
            let count =
                if time >= self.calendar.start_of(self.calendar.today(), 0) { 16.0 + 16.0 * load } else { 1.0 + load };
            events.extend((0..count.round() as u32).map(|_| Some(self.timing(time, load))));
        }
        events.into_iter().flatten().collect()
    }

    pub fn one_second(&mut self) -> Vec<Event<'static>> {
        let now = self.calendar.now();
        let reservation = (self.rng.u8(..15) == 0).then(|| self.reservation(now));
        let submission = (self.rng.u8(..20) == 0).then(|| self.submission("1", now));
        [Some(self.timing(now, self.load(now))), reservation.flatten(), submission.flatten()]
            .into_iter()
            .flatten()
            .collect()
    }

    /// From 0 at four in the morning to 1 at four in the afternoon.
    fn load(&self, time: Moment) -> f64 {
        let hour = f64::from(self.calendar.local(time).num_seconds_from_midnight()) / 3600.0;
        (1.0 - ((hour - 4.0) / 24.0 * std::f64::consts::TAU).cos()) / 2.0
    }

    /// Below `count`, mostly small.
    fn skewed(&mut self, count: usize) -> usize {
        (self.rng.f64().powf(1.8) * count as f64) as usize
    }

    fn next_id(&mut self) -> Option<Id<'static>> {
        self.serial += 1;
        id(format!("demo-{}", self.serial))
    }

    fn reservation(&mut self, reserved_at: Moment) -> Option<Event<'static>> {
        let (reservation_id, accommodation_id) = (self.next_id()?, id(self.skewed(PLACES.len()) + 1)?);
        let cancelled_at = (self.rng.u8(..12) == 0).then_some(reserved_at);
        Some(Event::Reservation(Reservation { reservation_id, accommodation_id, reserved_at, cancelled_at }))
    }

    fn timing(&mut self, occurred_at: Moment, load: f64) -> Event<'static> {
        let (method, route, median) = ROUTES[self.skewed(ROUTES.len())];
        let spread = (0..4).map(|_| self.rng.f64() - 0.5).sum::<f64>();
        let micros = (median * 1000.0 * (0.8 + 0.5 * load) * (0.7 * spread).exp()) as u64;
        let status = Some(if self.rng.u16(..400) == 0 { 503 } else { 200 });
        Event::Timing(Timing {
            route: Some(route.into()),
            path: None,
            method: Some(method.into()),
            status,
            micros,
            occurred_at,
        })
    }

    fn submission(&mut self, form: &str, submitted_at: Moment) -> Option<Event<'static>> {
        Some(Event::Submission(Box::new(Submission {
            form_id: id(form)?,
            application_id: self.next_id()?,
            submitted_at,
            gender: (self.rng.u8(..25) > 0).then(|| if self.rng.bool() { "F" } else { "M" }.into()),
            faculty: Some(FACULTIES[self.skewed(FACULTIES.len())].into()),
            admission_year: Some(i64::from(self.calendar.today().year()) - self.skewed(5) as i64),
            withdrawn_at: None,
        })))
    }
}
