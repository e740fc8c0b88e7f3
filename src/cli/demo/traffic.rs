//! Invented events: two weeks of history, then a trickle.

use chrono::{Datelike, Timelike};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::calendar::{Calendar, Moment};

/// The topics that the traffic goes to.
pub const TOPICS: [&str; 8] = [ACCOMMODATIONS, APPLICATIONS, RESERVATIONS, TIMINGS, CATALOG, VIEWS, PAYMENTS, LAPS];
const ACCOMMODATIONS: &str = "accommodations";
const APPLICATIONS: &str = "applications";
const RESERVATIONS: &str = "reservations";
const TIMINGS: &str = "request-timings";
const CATALOG: &str = "demo.listings";
const VIEWS: &str = "demo.views";
const PAYMENTS: &str = "demo.payments";
const LAPS: &str = "demo.laps";

pub struct Event {
    pub topic: &'static str,
    pub json: Value,
}

const MINUTE: i64 = 60 * Moment::SECOND;

struct Listing {
    name: &'static str,
    kind: &'static str,
    address: &'static str,
    price: u32,
}

/// The index of the listing that is closed, and that the rankings with a catalog therefore skip.
const CLOSED_LISTING: usize = 2;

/// A listing's id is its index plus 1.
const LISTINGS: [Listing; 12] = [
    Listing { name: "Bukchon Hanok Stay", kind: "Hanok", address: "Jongno-gu, Seoul", price: 180_000 },
    Listing { name: "Haeundae Ocean Loft", kind: "Flat", address: "Haeundae-gu, Busan", price: 145_000 },
    Listing { name: "Old Harbour Inn", kind: "Inn", address: "Jung-gu, Incheon", price: 70_000 },
    Listing { name: "제주 돌담집", kind: "House", address: "Aewol-eup, Jeju", price: 120_000 },
    Listing { name: "Gyeongju Garden House", kind: "Hanok", address: "Hwangnam-dong, Gyeongju", price: 98_000 },
    Listing { name: "Seorak Pine Lodge", kind: "Cabin", address: "Sokcho, Gangwon", price: 135_000 },
    Listing { name: "Hongdae Studio 7", kind: "Flat", address: "Mapo-gu, Seoul", price: 76_000 },
    Listing { name: "전주 달빛 한옥", kind: "Hanok", address: "Wansan-gu, Jeonju", price: 110_000 },
    Listing { name: "Yeosu Night View", kind: "Flat", address: "Dolsan-eup, Yeosu", price: 128_000 },
    Listing { name: "Gangneung Surf House", kind: "House", address: "Gangneung, Gangwon", price: 64_000 },
    Listing { name: "Damyang Bamboo Cabin", kind: "Cabin", address: "Damyang, Jeollanam-do", price: 89_000 },
    Listing { name: "Namhae Terrace", kind: "House", address: "Namhae, Gyeongsangnam-do", price: 152_000 },
];

struct Route {
    service: &'static str,
    method: &'static str,
    path: &'static str,
    median_ms: f64,
}

/// The busiest route comes first.
const ROUTES: [Route; 8] = [
    Route { service: "catalog", method: "GET", path: "/rooms/{id}", median_ms: 14.0 },
    Route { service: "catalog", method: "GET", path: "/search", median_ms: 62.0 },
    Route { service: "catalog", method: "GET", path: "/rooms/{id}/reviews", median_ms: 24.0 },
    Route { service: "accounts", method: "GET", path: "/me", median_ms: 6.0 },
    Route { service: "booking", method: "POST", path: "/reservations", median_ms: 95.0 },
    Route { service: "accounts", method: "POST", path: "/login", median_ms: 48.0 },
    Route { service: "payments", method: "POST", path: SLOWED_ROUTE, median_ms: 240.0 },
    Route { service: "booking", method: "DELETE", path: "/reservations/{id}", median_ms: 70.0 },
];

/// This route takes three times as long since the deploy.
const SLOWED_ROUTE: &str = "/payments";

struct Form {
    id: &'static str,
    title: &'static str,
    /// How many people have applied before the demo starts.
    applicants: u32,
}

const FORM_WITH_QUESTIONS: &str = "1";
const PRIVATE_FORM: &str = "4";

/// The third form has so few applicants that its statistics stay masked.
const FORMS: [Form; 4] = [
    Form { id: FORM_WITH_QUESTIONS, title: "Coding club: new members", applicants: 143 },
    Form { id: "2", title: "Volunteer trip to Jeju", applicants: 38 },
    Form { id: "3", title: "Reading circle", applicants: 2 },
    Form { id: PRIVATE_FORM, title: "Scholarship applications", applicants: 21 },
];

const SHIRTS: [&str; 4] = ["M", "L", "S", "XL"];
const INTERESTS: [&str; 5] = ["Web", "Games", "Data, AI", "알고리즘", "Robots"];

const FACULTIES: [&str; 6] = ["Engineering", "Business", "Humanities", "Natural Sciences", "Arts", "Education"];

/// The players of a racing game. The fastest player comes first.
const PLAYERS: [&str; 10] = [
    "turbo-otter",
    "late-braker",
    "apex-fox",
    "slipstream",
    "night-owl",
    "red-comet",
    "drift-panda",
    "full-throttle",
    "gravel-trap",
    "sunday-driver",
];

pub struct Traffic<'a> {
    calendar: &'a Calendar,
    deploy: Moment,
    rng: Rng,
    serial: u64,
    /// The id of a lap that cut a corner, and has not been voided yet.
    lap_under_review: Option<String>,
}

/// Two hours ago, on a five-minute mark.
pub fn deploy_time(calendar: &Calendar) -> Moment {
    let now = calendar.now().0;
    Moment(now - now.rem_euclid(5 * MINUTE) - 2 * Moment::HOUR)
}

fn region_of(address: &str) -> &str {
    address.rsplit(", ").next().unwrap_or(address)
}

fn days_before(now: Moment, days: i64) -> Moment {
    Moment(now.0 - days * Moment::DAY)
}

fn accommodation_changed(index: usize, now: Moment) -> Event {
    let Listing { name, address, price, .. } = LISTINGS[index];
    let status = if index == CLOSED_LISTING { "INACTIVE" } else { "ACTIVE" };
    let json = json!({
        "type": "accommodation.changed", "accommodationId": index + 1, "name": name,
        "status": status, "occurredAt": days_before(now, 60 - index as i64),
        "price": price, "address": address, "region": region_of(address),
    });
    Event { topic: ACCOMMODATIONS, json }
}

fn catalog_entry(index: usize) -> Event {
    let Listing { name, kind, address, price } = LISTINGS[index];
    let free_rooms = if index == CLOSED_LISTING { 0 } else { 3 };
    let json = json!({
        "listing": index + 1, "name": name, "kind": kind, "address": address, "price": price, "free_rooms": free_rooms,
    });
    Event { topic: CATALOG, json }
}

fn form_changed(form: &Form, now: Moment) -> Event {
    let visibility = if form.id == PRIVATE_FORM { "private" } else { "public" };
    let questions = if form.id == FORM_WITH_QUESTIONS { questions() } else { Value::Null };
    let json = json!({
        "type": "form.changed", "formId": form.id, "occurredAt": days_before(now, 11), "title": form.title,
        "opensAt": days_before(now, 10), "closesAt": Moment(now.0 + 5 * Moment::DAY),
        "statisticsVisibility": visibility, "questions": questions,
    });
    Event { topic: APPLICATIONS, json }
}

fn questions() -> Value {
    json!([
        {
            "key": "interests", "label": "What would you like to build?", "options": INTERESTS[..4],
            "multiple": true, "public": true,
        },
        { "key": "shirt", "label": "T-shirt size", "options": ["S", "M", "L", "XL"] },
    ])
}

impl<'a> Traffic<'a> {
    pub fn new(calendar: &'a Calendar, deploy: Moment) -> Self {
        Self { calendar, deploy, rng: Rng::with_seed(7), serial: 0, lap_under_review: None }
    }

    pub fn history(&mut self) -> Vec<Event> {
        let now = self.calendar.now();
        let mut events: Vec<Event> = (0..LISTINGS.len()).map(|index| accommodation_changed(index, now)).collect();
        events.extend((0..LISTINGS.len()).map(catalog_entry));

        for form in &FORMS {
            events.push(form_changed(form, now));
            for _ in 0..form.applicants {
                let age = (self.rng.f64().sqrt() * 10.0 * Moment::DAY as f64) as i64;
                events.push(self.submission(form.id, Moment(now.0 - age)));
            }
        }

        // Today and the hours around the deploy are dense enough for a smooth chart, and the same day of last week for a
        // comparison. The rest is thin, so that the start is quick.
        let midnight = self.calendar.start_of(self.calendar.today(), 0);
        let dense_from = midnight.0.min(self.deploy.0 - Moment::HOUR);
        let last_week = dense_from - 7 * Moment::DAY..midnight.0 - 6 * Moment::DAY;
        for time in (days_before(now, 14).0..now.0).step_by(MINUTE as usize).map(Moment) {
            let load = self.load(time);
            if self.rng.f64() < 0.2 + 0.4 * load {
                events.extend(self.reservation_and_payment(time));
            }
            let timings = if time.0 >= dense_from {
                16.0 + 16.0 * load
            } else if last_week.contains(&time.0) {
                8.0 + 8.0 * load
            } else {
                1.0 + load
            };
            for _ in 0..timings.round() as u32 {
                events.push(self.timing(time, load));
            }
            events.push(self.view(time));
            if self.one_in(6) {
                events.extend(self.void_lap_under_review());
                events.push(self.lap(time));
            }
        }
        events
    }

    pub fn one_second(&mut self) -> Vec<Event> {
        let now = self.calendar.now();
        let mut events = vec![self.timing(now, self.load(now))];
        if self.one_in(3) {
            events.push(self.view(now));
        }
        if self.one_in(8) {
            events.extend(self.void_lap_under_review());
            events.push(self.lap(now));
        }
        if self.one_in(15) {
            events.extend(self.reservation_and_payment(now));
        }
        if self.one_in(20) {
            events.push(self.submission(FORM_WITH_QUESTIONS, now));
        }
        events
    }

    /// How busy the site is: from 0 at four in the morning to 1 at four in the afternoon.
    fn load(&self, time: Moment) -> f64 {
        let hour = f64::from(self.calendar.local(time).num_seconds_from_midnight()) / 3600.0;
        (1.0 - ((hour - 4.0) / 24.0 * std::f64::consts::TAU).cos()) / 2.0
    }

    /// True once in `times` calls, on average.
    fn one_in(&mut self, times: u8) -> bool {
        self.rng.u8(..times) == 0
    }

    /// A random number below `count`. Small numbers are more likely.
    fn skewed(&mut self, count: usize) -> usize {
        (self.rng.f64().powf(1.8) * count as f64) as usize
    }

    fn next_id(&mut self) -> String {
        self.serial += 1;
        format!("demo-{}", self.serial)
    }

    fn reservation_and_payment(&mut self, time: Moment) -> [Event; 2] {
        let id = self.next_id();
        let index = self.skewed(LISTINGS.len());
        let is_cancelled = self.one_in(12);
        let nights = 1 + self.skewed(4);

        let Listing { address, price, .. } = LISTINGS[index];
        let cancelled_at = if is_cancelled { Some(time) } else { None };
        let reservation = json!({
            "type": "reservation.created", "reservationId": id, "accommodationId": index + 1, "reservedAt": time,
            "cancelledAt": cancelled_at,
        });
        let payment = json!({
            "payment": id, "listing": index + 1, "region": region_of(address), "nights": nights,
            "price": price, "status": if is_cancelled { "REFUNDED" } else { "PAID" }, "occurredAt": time,
        });
        [Event { topic: RESERVATIONS, json: reservation }, Event { topic: PAYMENTS, json: payment }]
    }

    fn view(&mut self, time: Moment) -> Event {
        // The index is shuffled, since people look at other listings than they book.
        let index = (self.skewed(LISTINGS.len()) * 5 + 3) % LISTINGS.len();
        let viewer = self.rng.u16(..3000);
        let json = json!({ "listing": index + 1, "name": LISTINGS[index].name, "viewer": viewer, "occurredAt": time });
        Event { topic: VIEWS, json }
    }

    /// Some laps cut a corner. Such a lap is too fast, and counts until it is voided.
    fn lap(&mut self, time: Moment) -> Event {
        let id = self.next_id();
        let index = self.rng.usize(..PLAYERS.len());
        let perfect_millis = 82_000 + 150 * index as u32;
        let lost_millis = self.rng.u32(..3000) + self.rng.u32(..3000);
        let mut millis = perfect_millis + lost_millis;

        if self.one_in(12) {
            millis -= 4000;
            self.lap_under_review = Some(id.clone());
        }

        let seconds = f64::from(millis) / 1000.0;
        let json = json!({ "lap": id, "player": PLAYERS[index], "seconds": seconds, "occurredAt": time });
        Event { topic: LAPS, json }
    }

    fn void_lap_under_review(&mut self) -> Option<Event> {
        let id = self.lap_under_review.take()?;
        Some(Event { topic: LAPS, json: json!({ "lap": id, "status": "VOID" }) })
    }

    fn timing(&mut self, time: Moment, load: f64) -> Event {
        let Route { service, method, path, median_ms } = ROUTES[self.skewed(ROUTES.len())];
        let is_slowed = path == SLOWED_ROUTE && time >= self.deploy;
        let median_ms = if is_slowed { 3.0 * median_ms } else { median_ms };

        // A sum of uniform numbers is roughly normal, so the durations are roughly log-normal.
        let spread: f64 = (0..4).map(|_| self.rng.f64() - 0.5).sum();
        let micros = (median_ms * 1000.0 * (0.8 + 0.5 * load) * (0.7 * spread).exp()).round();
        let status = if self.rng.u16(..400) == 0 { 503 } else { 200 };

        let json = json!({
            "type": "request.timed", "service": service, "method": method, "route": path, "occurredAt": time,
            "durationMs": micros / 1000.0, "status": status,
        });
        Event { topic: TIMINGS, json }
    }

    fn submission(&mut self, form_id: &str, time: Moment) -> Event {
        let id = self.next_id();
        let gender = self.gender();
        let faculty = FACULTIES[self.skewed(FACULTIES.len())];
        let admission_year = self.calendar.today().year() - self.skewed(5) as i32;
        let answers = if form_id == FORM_WITH_QUESTIONS { self.answers() } else { Value::Null };

        let json = json!({
            "type": "application.submitted", "formId": form_id, "applicationId": id, "submittedAt": time,
            "gender": gender, "faculty": faculty, "admissionYear": admission_year, "answers": answers,
        });
        Event { topic: APPLICATIONS, json }
    }

    fn gender(&mut self) -> Option<&'static str> {
        if self.one_in(25) {
            return None;
        }
        Some(if self.rng.bool() { "F" } else { "M" })
    }

    fn answers(&mut self) -> Value {
        let interest_count = self.rng.u8(..4);
        let interests: Vec<&str> = (0..interest_count).map(|_| INTERESTS[self.skewed(INTERESTS.len())]).collect();
        let shirt = SHIRTS[self.skewed(SHIRTS.len())];
        json!({ "interests": interests, "shirt": shirt })
    }
}
