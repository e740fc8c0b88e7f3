//! Invented events: a week of history, then a trickle.

use chrono::{Datelike, Timelike};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::calendar::{Calendar, Moment};

/// Those that the traffic goes to.
pub const TOPICS: [&str; 6] = [ACCOMMODATIONS, APPLICATIONS, RESERVATIONS, TIMINGS, VIEWS, PAYMENTS];
const ACCOMMODATIONS: &str = "accommodations";
const APPLICATIONS: &str = "applications";
const RESERVATIONS: &str = "reservations";
const TIMINGS: &str = "request-timings";
const VIEWS: &str = "demo.views";
const PAYMENTS: &str = "demo.payments";

/// With its topic.
pub type Event = (&'static str, Value);

const MINUTE: i64 = 60 * Moment::SECOND;

/// Name, address and price. The third is closed, so the ranking skips it.
const LISTINGS: [(&str, &str, u32); 12] = [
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

/// Service, method, route and median milliseconds, the busiest first.
const ROUTES: [(&str, &str, &str, f64); 8] = [
    ("catalog", "GET", "/rooms/{id}", 14.0),
    ("catalog", "GET", "/search", 62.0),
    ("catalog", "GET", "/rooms/{id}/reviews", 24.0),
    ("accounts", "GET", "/me", 6.0),
    ("booking", "POST", "/reservations", 95.0),
    ("accounts", "POST", "/login", 48.0),
    ("payments", "POST", SLOWED_ROUTE, 240.0),
    ("booking", "DELETE", "/reservations/{id}", 70.0),
];

/// It takes three times as long since the deploy.
const SLOWED_ROUTE: &str = "/payments";

/// Id, title and applicants so far. The first has questions, the third stays masked, and the last is private.
const FORMS: [(&str, &str, u32); 4] = [
    ("1", "Coding club: new members", 143),
    ("2", "Volunteer trip to Jeju", 38),
    ("3", "Reading circle", 2),
    ("4", "Scholarship applications", 21),
];

const SHIRTS: [&str; 4] = ["M", "L", "S", "XL"];
const INTERESTS: [&str; 5] = ["Web", "Games", "Data, AI", "알고리즘", "Robots"];

const FACULTIES: [&str; 6] = ["Engineering", "Business", "Humanities", "Natural Sciences", "Arts", "Education"];

pub struct Traffic<'a> {
    calendar: &'a Calendar,
    deploy: Moment,
    rng: Rng,
    serial: u64,
}

/// Two hours ago, on a five-minute mark.
pub fn deploy_time(calendar: &Calendar) -> Moment {
    let now = calendar.now().0;
    Moment(now - now.rem_euclid(5 * MINUTE) - 2 * Moment::HOUR)
}

fn region_of(address: &str) -> &str {
    address.rsplit(", ").next().unwrap_or(address)
}

impl<'a> Traffic<'a> {
    pub fn new(calendar: &'a Calendar, deploy: Moment) -> Self {
        Self { calendar, deploy, rng: Rng::with_seed(7), serial: 0 }
    }

    pub fn history(&mut self) -> Vec<Event> {
        let now = self.calendar.now();
        let days_ago = |days: i64| Moment(now.0 - days * Moment::DAY);
        let mut events: Vec<Event> = Vec::new();
        for (at, (name, address, price)) in LISTINGS.into_iter().enumerate() {
            let accommodation = json!({
                "type": "accommodation.changed", "accommodationId": at + 1, "name": name,
                "status": if at == 2 { "INACTIVE" } else { "ACTIVE" }, "occurredAt": days_ago(60 - at as i64),
                "price": price, "address": address, "region": region_of(address),
            });
            events.push((ACCOMMODATIONS, accommodation));
        }
        for (form, title, applicants) in FORMS {
            let changed = json!({
                "type": "form.changed", "formId": form, "occurredAt": days_ago(11), "title": title,
                "opensAt": days_ago(10), "closesAt": days_ago(-5),
                "statisticsVisibility": if form == "4" { "private" } else { "public" },
                "questions": (form == "1").then(|| json!([
                    { "key": "interests", "label": "What would you like to build?", "options": INTERESTS[..4], "multiple": true, "public": true },
                    { "key": "shirt", "label": "T-shirt size", "options": ["S", "M", "L", "XL"] },
                ])),
            });
            events.push((APPLICATIONS, changed));
            for _ in 0..applicants {
                let age = (self.rng.f64().sqrt() * 10.0 * Moment::DAY as f64) as i64;
                events.push(self.submission(form, Moment(now.0 - age)));
            }
        }
        // Today and the hours around the deploy are dense enough for a smooth chart. The rest is thin, so that the
        // start is quick.
        let dense_from = self.calendar.start_of(self.calendar.today(), 0).0.min(self.deploy.0 - Moment::HOUR);
        for time in (days_ago(7).0..now.0).step_by(MINUTE as usize).map(Moment) {
            let load = self.load(time);
            if self.rng.f64() < 0.2 + 0.4 * load {
                events.extend(self.reservation(time));
            }
            let count = if time.0 >= dense_from { 16.0 + 16.0 * load } else { 1.0 + load };
            events.extend((0..count.round() as u32).map(|_| self.timing(time, load)));
            events.push(self.view(time));
        }
        events
    }

    pub fn one_second(&mut self) -> Vec<Event> {
        let now = self.calendar.now();
        let mut events = vec![self.timing(now, self.load(now))];
        events.extend((self.rng.u8(..3) == 0).then(|| self.view(now)));
        events.extend((self.rng.u8(..15) == 0).then(|| self.reservation(now)).into_iter().flatten());
        events.extend((self.rng.u8(..20) == 0).then(|| self.submission("1", now)));
        events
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

    fn next_id(&mut self) -> String {
        self.serial += 1;
        format!("demo-{}", self.serial)
    }

    /// And its payment.
    fn reservation(&mut self, time: Moment) -> [Event; 2] {
        let id = self.next_id();
        let at = self.skewed(LISTINGS.len());
        let is_cancelled = self.rng.u8(..12) == 0;
        let (name, address, price) = LISTINGS[at];
        let reservation = json!({
            "type": "reservation.created", "reservationId": id, "accommodationId": at + 1, "reservedAt": time,
            "cancelledAt": is_cancelled.then_some(time),
        });
        let payment = json!({
            "payment": id, "listing": at + 1, "name": name, "region": region_of(address), "nights": 1 + self.skewed(4),
            "price": price, "status": if is_cancelled { "REFUNDED" } else { "PAID" }, "occurredAt": time,
        });
        [(RESERVATIONS, reservation), (PAYMENTS, payment)]
    }

    /// People look at other listings than they book.
    fn view(&mut self, time: Moment) -> Event {
        let at = (self.skewed(LISTINGS.len()) * 5 + 3) % LISTINGS.len();
        (
            VIEWS,
            json!({ "listing": at + 1, "name": LISTINGS[at].0, "viewer": self.rng.u16(..3000), "occurredAt": time }),
        )
    }

    fn timing(&mut self, time: Moment, load: f64) -> Event {
        let (service, method, route, usual) = ROUTES[self.skewed(ROUTES.len())];
        let median = if route == SLOWED_ROUTE && time >= self.deploy { 3.0 * usual } else { usual };
        let spread = (0..4).map(|_| self.rng.f64() - 0.5).sum::<f64>();
        let micros = (median * 1000.0 * (0.8 + 0.5 * load) * (0.7 * spread).exp()).round();
        let timing = json!({
            "type": "request.timed", "service": service, "method": method, "route": route, "occurredAt": time,
            "durationMs": micros / 1000.0, "status": if self.rng.u16(..400) == 0 { 503 } else { 200 },
        });
        (TIMINGS, timing)
    }

    fn submission(&mut self, form: &str, time: Moment) -> Event {
        let submission = json!({
            "type": "application.submitted", "formId": form, "applicationId": self.next_id(), "submittedAt": time,
            "gender": (self.rng.u8(..25) > 0).then(|| if self.rng.bool() { "F" } else { "M" }),
            "faculty": FACULTIES[self.skewed(FACULTIES.len())],
            "admissionYear": self.calendar.today().year() - self.skewed(5) as i32,
            "answers": (form == "1").then(|| json!({
                "interests": Vec::from_iter((0..self.rng.u8(..4)).map(|_| INTERESTS[self.skewed(INTERESTS.len())])),
                "shirt": SHIRTS[self.skewed(SHIRTS.len())],
            })),
        });
        (APPLICATIONS, submission)
    }
}
