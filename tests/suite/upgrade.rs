//! Opens what earlier formats stored. `scripts/fixture` writes the folders in `tests/fixtures`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use chrono::NaiveDate;

use crate::harness::events::*;
use crate::harness::*;

const INPUTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
/// Of the ranking, response times, forms and the database.
const CURRENT_FORMATS: [&str; 4] = ["3", "3", "1", "4"];
/// Their ranking `buyers` has hours and weeks that were counted by the rule which is now `once_per = "day"`.
const FORMATS_WITH_DAILY_BUYERS: [&str; 2] = ["format-2", "format-3"];
const AUGUST_26: i64 = 1_787_706_000;
/// Noon in Seoul on the day on which `format-3-modes` was stored.
const DECEMBER_30: i64 = 1_798_599_600;

fn read(path: PathBuf) -> String {
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// Whether all of `then` is in `now`, whose objects may have further fields.
fn still_holds(now: &Value, then: &Value) -> Check {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => then.iter().try_for_each(|(name, then)| {
            let now = now.get(name).ok_or_else(|| format!("{name} is missing"))?;
            still_holds(now, then).map_err(|error| format!("{name}: {error}"))
        }),
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).try_for_each(|(now, then)| still_holds(now, then))
        }
        (Value::Number(now), Value::Number(then)) => same(now.as_f64(), then.as_f64()),
        _ => same(now, then),
    }
}

/// No worker reads the fixture's own topics here, which the answers may say.
fn without_worker(mut then: Value, now: &Value) -> Value {
    if now["state"] == "stale" {
        then["state"] = json!("stale");
        if then.get("ranking").is_some() {
            then["complete"] = json!(false);
        }
    }
    then.as_object_mut().unwrap().remove("stale");
    then
}

struct Fixture {
    stack: Stack,
    dir: PathBuf,
    database: String,
}

impl Fixture {
    /// Every format, on both databases.
    fn all() -> impl Iterator<Item = Self> {
        let paths = std::fs::read_dir(INPUTS).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let names: Vec<String> = paths.filter(|name| name.starts_with("format-")).collect();
        assert!(!names.is_empty());
        names.into_iter().flat_map(|name| ["sqlite", "postgres"].into_iter().map(move |kind| Self::load(&name, kind)))
    }

    fn load(name: &str, kind: &str) -> Self {
        println!("{name} on {kind}");
        let dir = Path::new(INPUTS).join(name);
        let own_settings = std::fs::read_to_string(dir.join("settings.toml")).unwrap_or_default();
        let settings = format!("{}{own_settings}", read(Path::new(INPUTS).join("settings.toml")));
        // A broker of its own, since all fixtures have one namespace, and so the same consumer groups.
        let mut stack = Stack::offline(toml::from_str(&settings).unwrap());
        let database = match kind {
            "sqlite" => format!("{}?mode=rwc", stack.settings["database"]["url"].as_str().unwrap()),
            _ => postgres_database(),
        };
        stack.configure(json!({ "database": { "url": database } }));
        if FORMATS_WITH_DAILY_BUYERS.contains(&name) {
            stack.configure(json!({ "rankings": { "buyers": { "once_per": "day" } } }));
        }
        sql(&database, &read(dir.join(format!("{kind}.sql"))));

        let mut restore = redis::pipe();
        for line in read(dir.join(format!("{kind}.redis"))).lines() {
            let words: Vec<&str> = line.splitn(3, ' ').collect();
            // A cached entry's time runs out long before the data's.
            let expiry = match words[0].parse::<i64>().unwrap() {
                0 => 0,
                expiry => expiry.max((*NOW + DAY) * 1000),
            };
            let byte = |at: usize| u8::from_str_radix(&words[1][at..at + 2], 16).unwrap();
            let dump: Vec<u8> = (0..words[1].len()).step_by(2).map(byte).collect();
            restore.cmd("RESTORE").arg(words[2]).arg(expiry).arg(dump).arg("ABSTTL");
        }
        let fixture = Self { stack, dir, database };
        fixture.write_to_redis(&restore);
        fixture
    }

    fn write_to_redis(&self, commands: &redis::Pipeline) {
        let mut connection = redis::Client::open(self.stack.redis.url()).unwrap().get_connection().unwrap();
        commands.exec(&mut connection).unwrap();
    }

    /// Needs `serve` or `run`. A window's answer holds only on the day that it was given.
    #[track_caller]
    fn gives_its_answers(&self) {
        self.gives_its_answers_to(|route| !route.contains("period=7d"));
    }

    #[track_caller]
    fn gives_its_answers_to(&self, is_asked: impl Fn(&str) -> bool) {
        let answers: BTreeMap<String, Value> = serde_json::from_str(&read(self.dir.join("answers.json"))).unwrap();
        for (route, then) in answers.iter().filter(|(route, _)| is_asked(route)) {
            within(10, || {
                let now = self.stack.api.try_get(route)?;
                still_holds(&now, &without_worker(then.clone(), &now)).map_err(|why| format!("{route}: {why}"))
            });
        }
    }

    fn replay_its_files(&self) {
        for folder in [Path::new(INPUTS), self.dir.as_path()] {
            let commands = std::fs::read_to_string(folder.join("commands.txt")).unwrap_or_default();
            for line in commands.lines().filter(|line| line.starts_with("replay ")) {
                let settings = self.stack.dir.path().join("tallyd.toml");
                Stack::finish(self.stack.command(line).current_dir(folder).env("TALLYD_CONFIG", settings)).exits(0);
            }
        }
    }

    fn formats(&self) -> [String; 4] {
        let of = |tag: &str| self.stack.redis.get::<String>(&["HGET", &format!("tallyd:{{{tag}}}:meta"), "format"]);
        let database = sql(&self.database, "select max(version) from tallyd_format")[0][0].clone();
        [of("ranking"), of("latency"), of("forms"), database]
    }

    /// The contents of the keys that other programs may read, other than the cached statistics.
    fn published(&self) -> BTreeMap<String, Vec<String>> {
        let (redis, mut contents) = (&self.stack.redis, BTreeMap::new());
        for board in ["{ranking}:daily", "{ranking}:weekly", "{rankings:*}:day", "{rankings:*}:week"] {
            for key in redis.keys(&format!("tallyd:{board}:????-??-??")) {
                contents.insert(key.clone(), redis.get(&["ZRANGE", &key, "0", "-1", "WITHSCORES"]));
            }
        }
        for key in redis.keys("tallyd:{latency}:api:response-time:*") {
            contents.insert(key.clone(), redis.get(&["LRANGE", &key, "0", "-1"]));
        }
        contents
    }

    /// Of every key but the caches' own; the greatest number where there is none.
    fn expiries(&self) -> BTreeMap<String, i64> {
        let expiry = |key: String| match self.stack.redis.get::<i64>(&["EXPIRETIME", &key]) {
            -1 => (key, i64::MAX),
            expiry => (key, expiry),
        };
        self.stack
            .redis
            .keys("*")
            .into_iter()
            .filter(|key| !key.contains(":statistics:") && !key.ends_with(":changes"))
            .map(expiry)
            .collect()
    }

    /// The formats become the current ones, and nothing that anyone can see changes.
    #[track_caller]
    fn is_migrated_by(&self, writer: impl FnOnce() -> Process) {
        let (published, before) = (self.published(), self.expiries());
        let _api = writer();
        eventually(|| same(self.formats(), CURRENT_FORMATS));
        self.gives_its_answers();
        assert_eq!(self.published(), published);
        for (key, expiry) in self.expiries() {
            assert!(before.get(&key).is_none_or(|before| expiry >= *before), "{key} expires sooner");
            assert!(expiry < i64::MAX || !published.contains_key(&key), "{key} no longer expires");
        }
    }

    /// Each partition's position, as `status` gives it.
    fn positions(&self) -> Vec<i64> {
        let status = self.stack.cli("status --json").exits(0).json();
        let partitions = status["projections"].as_array().unwrap().iter().map(|projection| &projection["partitions"]);
        partitions.flat_map(|list| list.as_array().unwrap()).map(|at| at["position"].as_i64().unwrap()).collect()
    }

    fn create_its_topics(&self) {
        let names = ["reservations", "accommodations", "timings", "applications", "orders", "rows"]
            .map(|name| format!("fixture-{name}"));
        self.stack.broker.create_topics(&names, &[]);
    }

    /// Adds reservations to the three weeks in the layout of format 1, and returns their ids.
    fn grow(&self, stems: usize) -> Vec<String> {
        let (mut commands, mut ids, mut scores) = (redis::pipe(), Vec::new(), BTreeMap::new());
        for stem in 0..stems {
            let monday = NaiveDate::from_ymd_opt(2026, 8, [10, 17, 24][stem % 3]).unwrap();
            let mut field = String::new();
            for digit in 0..10 {
                let (weekday, place) = ((stem + digit) % 7, (stem * 7 + digit) % 50);
                field += &format!("\n{digit}{}{place}", weekday + 1);
                ids.push(format!("grown-{stem}{digit}"));
                let date = monday + chrono::Days::new(weekday as u64);
                for board in [format!("weekly:{monday}"), format!("daily:{date}")] {
                    *scores.entry((monday, board, place)).or_insert(0u64) += 1;
                }
            }
            let hash = format!("tallyd:{{ranking}}:reservations:{monday}");
            commands.cmd("HSET").arg(hash).arg(format!("grown-{stem}")).arg(field);
        }
        let expiries = self.expiries();
        for ((monday, board, place), score) in scores {
            let key = format!("tallyd:{{ranking}}:{board}");
            commands.cmd("ZINCRBY").arg(&key).arg(score).arg(place);
            commands.cmd("EXPIREAT").arg(&key).arg(expiries[&format!("tallyd:{{ranking}}:weekly:{monday}")]);
        }
        self.write_to_redis(&commands);
        ids
    }

    /// Adds reservations of one day in the layout of format 2, and returns their ids.
    fn grow_format_2(&self, count: usize) -> Vec<String> {
        let redis = &self.stack.redis;
        let ledger = "tallyd:{ranking}:ledger";
        let layout: Value =
            serde_json::from_str(&redis.get::<String>(&["HGET", "tallyd:{ranking}:meta", "layout"])).unwrap();
        let salt = u128::from_str_radix(layout["salt"].as_str().unwrap(), 16).unwrap();
        let hasher = siphasher::sip128::SipHasher13::new_with_key(&salt.to_be_bytes());
        let day = ((day(AUGUST_26) - NaiveDate::from_ymd_opt(1999, 12, 31).unwrap()).num_days() as u16).to_be_bytes();

        let mut connection = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
        let mut buckets: BTreeMap<Vec<u8>, Vec<u8>> = redis::cmd("HGETALL").arg(ledger).query(&mut connection).unwrap();
        let ids = Vec::from_iter((0..count).map(|number| format!("grown-{number}")));
        for id in &ids {
            let hash = hasher.hash(id.as_bytes()).as_bytes();
            let state = [&[3][..], &day, b"1\0\x0a"].concat();
            let entry = [&(state.len() as u16).to_be_bytes()[..], &hash[..12], &[0, 0], &day, &state].concat();
            buckets.entry(vec![0, 0, hash[2], hash[3]]).or_default().extend(entry);
        }
        let mut commands = redis::pipe();
        commands.cmd("HSET").arg(ledger).arg(Vec::from_iter(buckets));
        for board in ["daily:2026-08-26", "weekly:2026-08-24"] {
            commands.cmd("ZINCRBY").arg(format!("tallyd:{{ranking}}:{board}")).arg(count).arg(1);
        }
        self.write_to_redis(&commands);
        ids
    }
}

#[test]
fn serve_alone_gives_every_stored_answer() {
    for fixture in Fixture::all() {
        let _api = fixture.stack.start("serve");
        let has_timings_of_format_1 = fixture.dir.ends_with("format-1");
        fixture.gives_its_answers_to(|route| {
            !(route.contains("period=7d") || has_timings_of_format_1 && route.contains("latency"))
        });
    }
}

#[test]
fn a_worker_migrates_and_changes_no_answer() {
    for mut fixture in Fixture::all() {
        // The fixture's own topics would look recreated.
        let topic = |name: &str| json!([fixture.stack.topic(name)]);
        let topics = json!({
            "ranking": { "topics": topic("reservations"), "accommodation_topics": topic("accommodations") },
            "latency": { "topics": topic("timings") },
            "statistics": { "topics": topic("applications") },
        });
        fixture.stack.configure(topics);
        fixture.is_migrated_by(|| fixture.stack.start("run"));
    }
}

#[test]
fn replaying_the_same_files_migrates_and_changes_no_answer_and_no_checkpoint() {
    for fixture in Fixture::all() {
        fixture.create_its_topics();
        let positions = fixture.positions();
        assert!(positions.iter().sum::<i64>() >= read(Path::new(INPUTS).join("sent.jsonl")).lines().count() as i64);
        fixture.is_migrated_by(|| {
            fixture.replay_its_files();
            fixture.stack.start("serve")
        });
        assert_eq!(fixture.positions(), positions);
    }
}

#[test]
fn stored_reservations_can_be_cancelled_and_stored_cancellations_hold() {
    for Fixture { stack, .. } in Fixture::all() {
        let scores = || {
            let boards = ["tallyd:{ranking}:daily:2026-08-26", "tallyd:{ranking}:weekly:2026-08-24"];
            boards.map(|board| ["1", "제주-4"].map(|place| stack.redis.get::<i64>(&["ZSCORE", board, place])))
        };
        let before = scores();
        // Two whose cancellations wait, two that are cancelled, and one that counts already.
        stack.replay(&["waiting-1", "waiting-2", "1001", "1048", "1045"].map(|id| reservation(id, 1, AUGUST_26)));
        assert_eq!(scores(), before);
        for _ in 0..2 {
            stack.replay(&[cancellation("1045"), cancellation("예약-각")]);
            assert_eq!(scores(), before.map(|board| board.map(|score| score - 1)));
        }
    }
}

#[test]
fn days_of_format_1_have_no_service_and_no_detail_and_add_up_with_new_timings() {
    let (mut stack, date) = (Fixture::load("format-1", "sqlite").stack, day(AUGUST_26));
    stack.configure(json!({ "latency": { "detail_days": 36_500 } }));
    let _api = stack.start("serve");
    assert_eq!(stack.api.get(&format!("admin/latency/routes?date={date}"))["state"], "unavailable");

    // Any timing makes the replay migrate the keyspace.
    stack.replay(&[timing("/a", 1.0, *NOW)]);
    stack.api.until(&format!("admin/latency/routes?date={date}"), "/state", "ok");
    assert_eq!(stack.redis.keys("tallyd:{latency}:histograms:*"), [""; 0]);
    let detail = stack.api.reply(&format!("admin/latency/series?date={date}&route=/a")).unwrap().json();
    assert_eq!(detail["code"], "OUT_OF_RETENTION");

    let services = format!("admin/latency/services?date={date}&sort=count");
    let before = stack.api.get(&services)["services"].take();
    assert_eq!(each(&before, "service"), json!(["(none)"]));
    stack.replay(&[timing("/a", 1.0, AUGUST_26), with(timing("/a", 1.0, AUGUST_26), json!({ "service": "shop" }))]);
    let after = stack.api.until(&services, "/services/1/service", "shop")["services"].take();
    assert_eq!(after[0]["count"], before[0]["count"].as_u64().unwrap() + 1);
}

#[test]
fn timings_of_format_1_that_a_later_release_left_in_place_are_migrated_once() {
    let date = day(AUGUST_26);
    let old_list = format!("tallyd:{{latency}}:histograms:{date}");
    let summary = format!("admin/latency?date={date}");
    let count = |name: &str| {
        let fixture = Fixture::load(name, "sqlite");
        let _tallyd = fixture.stack.start("serve");
        fixture.stack.replay(&[timing("/a", 1.0, *NOW)]);
        fixture.stack.api.until(&summary, "/state", "ok")["count"].as_u64().unwrap()
    };
    let expected = count("format-1") + count("format-3");

    let elements: Vec<Vec<u8>> = Fixture::load("format-1", "sqlite").stack.redis.get(&["LRANGE", &old_list, "0", "-1"]);
    let fixture = Fixture::load("format-3", "sqlite");
    fixture.write_to_redis(redis::pipe().rpush(&old_list, elements).expire(&old_list, 86_400));
    let _api = fixture.stack.start("serve");
    std::thread::scope(|scope| {
        for name in ["a", "b"] {
            fixture.stack.write(name, lines(&[timing("/a", 1.0, *NOW)]));
            let mut replay = fixture.stack.command(&format!("replay {name} --add"));
            scope.spawn(move || Stack::finish(&mut replay).exits(0));
        }
    });
    fixture.stack.api.until(&summary, "/count", expected);
    assert!(fixture.expiries().iter().all(|(key, expiry)| !key.contains(&date.to_string()) || *expiry < i64::MAX));
}

#[test]
fn a_refused_rebuild_for_another_zone_migrates_the_timings_in_their_own_zone() {
    let fixture = Fixture::load("format-1", "sqlite");
    fixture.create_its_topics();
    let mut rebuild = fixture.stack.command("replay --rebuild --only latency");
    Stack::finish(rebuild.env("TALLYD_TIME_ZONE", "America/New_York")).exits(1);
    assert_eq!(fixture.stack.redis.keys("tallyd:{latency}:histograms:*"), [""; 0]);

    let _api = fixture.stack.start("serve");
    fixture.gives_its_answers_to(|route| route.contains("latency"));
}

#[test]
fn check_status_and_a_dry_run_migrate_nothing() {
    for kind in ["sqlite", "postgres"] {
        let fixture = Fixture::load("format-1", kind);
        fixture.create_its_topics();
        fixture.stack.write("f", read(Path::new(INPUTS).join("sent.jsonl")));
        let before = fixture.expiries();
        for line in ["check", "status", "replay f --dry-run"] {
            fixture.stack.cli(line).exits(0);
            assert_eq!(fixture.formats(), ["1"; 4], "{line}");
            assert_eq!(fixture.expiries(), before, "{line}");
        }
    }
}

#[test]
fn a_migration_killed_at_several_points_and_resumed_twice_at_once_keeps_every_reservation() {
    for (name, kind) in [("format-1", "sqlite"), ("format-1", "postgres"), ("format-3-modes", "sqlite")] {
        let fixture = Fixture::load(name, kind);
        let (stack, original) = (&fixture.stack, fixture.published());
        let ids = if name == "format-1" { fixture.grow(10_000) } else { fixture.grow_format_2(50_000) };
        let grown = fixture.published();
        stack.write("f", read(Path::new(INPUTS).join("replayed.jsonl")));
        // Killed after a number of scripts, so that the points do not depend on the machine's speed.
        let scripts = || -> u64 {
            let stats: String = stack.redis.get(&["INFO", "commandstats"]);
            stats.split("evalsha:calls=").nth(1).map_or(0, |rest| rest.split(',').next().unwrap().parse().unwrap())
        };
        let mut kills_half_way = 0;
        for more in [1, 2, 3, 5, 8, 13, 21, 34] {
            let (target, mut replay) = (scripts() + more, stack.spawn("replay f"));
            while replay.is_running() && scripts() < target {
                pause(1);
            }
            replay.stop(libc::SIGKILL);
            let has = |name: &str| !stack.redis.keys(&format!("tallyd:{{ranking}}:{name}")).is_empty();
            kills_half_way += u32::from(has("ids") && (has("ledger") || has("reservations:*")));
            same(&fixture.published(), &grown).unwrap();
        }
        assert!(kills_half_way > 0, "no kill came during the migration");
        for mut replay in [stack.spawn("replay f"), stack.spawn("replay f")] {
            assert_eq!(replay.exit_code_within(120), Some(0), "{}", replay.log());
        }
        same(&fixture.published(), &grown).unwrap();
        assert_eq!(fixture.formats(), CURRENT_FORMATS);

        // Each is taken off its boards only if its day and accommodation are still known.
        stack.replay(&ids.iter().map(cancellation).collect::<Vec<_>>());
        same(&fixture.published(), &original).unwrap();
        let _api = stack.start("serve");
        fixture.gives_its_answers();
    }
}

#[test]
fn what_format_2_knew_of_each_mode_decides_what_later_records_do() {
    let mut fixture = Fixture::load("format-3-modes", "sqlite");
    let rows = fixture.stack.topic("orders");
    let orders = fixture.stack.topic("timings");
    // The fixture's own topic would look recreated.
    fixture.stack.configure(json!({
        "features": [],
        "mappings": { &rows: { "envelope": "debezium" } },
        "rankings": { "rows": { "topics": [&rows] }, "once": { "topics": [&orders] }, "versioned": { "topics": [] }, "buyers": { "topics": [] }, "stopped": { "topics": [] } },
    }));
    let stack = &fixture.stack;
    stack.broker.create_topics(std::slice::from_ref(&rows), &[]);
    let _running = tallyd::testing::run_with_clock(&stack.toml(), Arc::new(AtomicI64::new(DECEMBER_30))).unwrap();

    // The release had left this ranking's journal unapplied, with a repeat that is to be taken out again.
    let stopped = stack.shows("rankings/stopped", "gold=9007199254740992 mug=2");
    assert_eq!(json!([stopped["complete"], stopped["items"][1]["label"]]), json!([false, "Mug"]));
    fixture.gives_its_answers_to(|route| route.contains("rankings/"));
    let unknown_place = stack.api.get("admin/rankings/versioned/ids/3")["decidedBy"].take();
    assert_eq!(
        json!([unknown_place["version"], unknown_place["offset"], unknown_place["file"]]),
        json!([2, null, null])
    );

    let order = |order: u32, revision: u32, sku: &str, quantity: u32| {
        json!({ "order": order, "revision": revision, "status": "paid", "sku": sku, "quantity": quantity,
            "country": "KR", "buyer": "b1", "at": "2026-12-28T10:30:00+09:00" })
    };
    let refund = json!({ "order": 1, "status": "refunded" });
    let later = [order(3, 1, "lantern", 4), order(3, 1, "pen", 2), order(4, 1, "pen", 9), refund];
    stack.send_raw("timings", &later.map(|record| record.to_string()));
    stack.shows("rankings/once?period=7d", "lantern=4 pen=2 mug=1");
    stack.replay_into("buyers", &[order(8, 1, "lantern", 1), order(8, 1, "mug", 1)]).exits(0);
    stack.shows("rankings/buyers?at=2026-12-28", "mug=2 찻잔=1 lantern=1");

    // What was stored is later than any file, and earlier than any new record from Kafka.
    let versions = [order(3, 2, "lantern", 90), order(5, 2, "pen", 90), order(7, 9, "pen", 90), order(6, 2, "pen", 1)];
    stack.replay_into("versioned", &versions).exits(0);
    stack.shows("rankings/versioned", "lantern=5 mug=3 pen=1");
    let row = |id: u32, quantity: u32| json!({ "op": "u", "source": { "lsn": 1 }, "after": { "id": id, "sku": "mug", "quantity": quantity, "at": "2026-12-28" } });
    stack.replay_into("rows", &[row(3, 90)]).exits(0);
    stack.send_orders(&[row(1, 5), row(2, 1)]);
    stack.shows("rankings/rows", "mug=6 lantern=4");
}

#[test]
fn a_stored_distinct_count_of_hours_and_weeks_is_stale_until_once_per_is_added() {
    let week = "rankings/buyers?period=week&at=2026-08-25";
    let purchase = |at: &str| json!({ "sku": "mug", "buyer": 2, "at": at });
    // The buyer is stored for the first of these days.
    let purchases = [purchase("2026-08-25T11:00:00+09:00"), purchase("2026-08-27T11:00:00+09:00")];
    for name in FORMATS_WITH_DAILY_BUYERS {
        let mut stack = Fixture::load(name, "sqlite").stack;
        stack.settings["rankings"]["buyers"].as_object_mut().unwrap().remove("once_per");
        stack.configure(json!({}));
        stack.replay_into("buyers", &purchases).exits(1).says("once_per").says("--rebuild");
        let api = stack.start("serve");
        assert_eq!(listing(&stack.api.until(week, "/state", "stale")["items"]), "찻잔=4 mug=4 lantern=4");
        drop(api);

        stack.configure(json!({ "rankings": { "buyers": { "once_per": "day" } } }));
        stack.replay_into("buyers", &purchases).exits(0);
        let _api = stack.start("serve");
        assert_eq!(stack.shows(week, "mug=5 찻잔=4 lantern=4")["complete"], true);
    }
}

#[test]
fn a_stored_distinct_count_of_days_gains_a_period_only_in_a_rebuild() {
    let Fixture { mut stack, dir, .. } = Fixture::load("format-3-modes", "sqlite");
    stack.configure(json!({ "rankings": { "buyers": { "periods": ["day", "month"] } } }));
    let purchase = json!({ "sku": "mug", "buyer": "b1", "at": "2026-12-28T11:00:00+09:00" });
    stack.write("later.jsonl", lines(&[purchase]));
    stack.cli("replay later.jsonl --ranking buyers").exits(1).says("--rebuild");

    stack.write("orders.jsonl", read(dir.join("orders.jsonl")));
    stack.cli("replay --rebuild --only rankings.buyers orders.jsonl later.jsonl --ranking buyers --yes").exits(0);
    let _api = stack.start("serve");
    stack.shows("rankings/buyers?period=month&at=2026-12-28", "mug=2 찻잔=1 pen=1 lantern=1");
}

#[test]
fn later_records_act_on_the_stored_lines_and_values_of_other_scores() {
    let stack = Fixture::load("format-4", "sqlite").stack;
    let lap = |id: &str, player: &str, at: &str| json!({ "lap": id, "player": player, "track": "monza", "milliseconds": 60_700, "at": at });
    let void = |id: &str| json!({ "lap": id, "status": "void" });
    let mut later = Vec::from_iter((0..70).map(|number| void(&format!("ada-{number}"))));
    later.push(void("bo-0"));
    // Both laps equal the best that ada has left. One was driven before ada's, and one after it.
    later.push(lap("cy-1", "cy", "2026-08-26T09:00:00+09:00"));
    later.push(lap("di-0", "di", "2026-08-26T18:00:00+09:00"));
    later.push(lap("ada-80", "ada", "2026-08-26T19:00:00+09:00"));
    stack.replay_into("fastest mean-lap drivers", &later).exits(0);

    let _api = stack.start("serve");
    for period in ["at=2026-08-26", "period=all"] {
        let fastest = stack.shows(&format!("rankings/fastest?{period}"), "cy=60700 ada=60700 di=60700");
        assert_eq!(each(&fastest["items"], "rank"), json!([1, 2, 3]));
    }
    let means = stack.shows("rankings/mean-lap?at=2026-08-26", "cy=60850 ada=60740.91 di=60700");
    assert_eq!(each(&means["items"], "count"), json!([2, 11, 1]));
    stack.shows("rankings/drivers?at=2026-08-26", "monza=3 spa=1");
}

#[test]
fn stored_entries_and_erasures_decide_what_later_records_do() {
    for kind in ["sqlite", "postgres"] {
        let Fixture { stack, database, .. } = Fixture::load("format-4", kind);
        let entry =
            |sku: &str, revision: u32| json!({ "sku": sku, "revision": revision, "title": "Later", "stock": 1 });
        stack.replay_products(&[entry("mug", 1), entry("찻잔", 1), entry("pen", 2)]).exits(0);
        stack
            .replay_into("shelf", &[json!({ "order": 9, "revision": 1, "at": AUGUST_26, "lines": [{ "sku": "pen" }] })])
            .exits(0);

        let _api = stack.start("serve");
        let items = stack.shows("rankings/shelf", "mug=2 찻잔=1")["items"].take();
        assert_eq!(each(&items, "label"), json!(["Stoneware mug", "Later"]));
        assert_eq!(sql(&database, "select id from tallyd_catalog_entries order by id"), [["mug"], ["찻잔"]]);
    }
}

#[test]
fn a_rebuild_compares_the_totals_of_migrated_periods() {
    let fixture = Fixture::load("format-3-modes", "sqlite");
    let stack = &fixture.stack;
    stack.write("orders.jsonl", read(fixture.dir.join("orders.jsonl")));
    let rebuild = "replay --rebuild orders.jsonl --ranking once --json";
    stack.cli(&format!("{rebuild} --dry-run")).exits(1).says("not migrated yet");

    let totals = stack.cli(rebuild).exits(0).json()["totals"].take();
    let mut before = Vec::from_iter(totals.as_array().unwrap().iter().map(|total| total["before"].as_u64().unwrap()));
    before.sort();
    assert_eq!(before, [1, 2, 5]);
    assert_eq!(each(&totals, "after"), each(&totals, "before"));
}

#[test]
fn a_form_that_was_private_in_format_3_stays_so() {
    for kind in ["sqlite", "postgres"] {
        let Fixture { stack, database, .. } = Fixture::load("format-3", kind);
        sql(&database, "update tallyd_forms set statistics_visibility = 'private' where id = '7'");
        stack.replay(&[json!({ "type": "form.changed", "formId": 7, "occurredAt": *NOW, "title": "Renamed" })]);
        let _api = stack.start("serve");
        assert_eq!(stack.api.get("admin/forms/7/statistics")["title"], "Renamed");
        assert_eq!(stack.api.reply("forms/7/statistics").unwrap().status, 404);
    }
}

#[test]
fn stored_mends_and_files_are_still_known() {
    for kind in ["sqlite", "postgres"] {
        let fixture = Fixture::load("format-4", kind);
        let stack = &fixture.stack;
        fixture.create_its_topics();
        stack.cli("replay --rebuild --only statistics --force").exits(1).says("applications was fed replayed.jsonl");
        let reversed = Vec::from_iter(
            read(Path::new(INPUTS).join("replayed.jsonl")).lines().rev().map(|line| format!("{line}\n")),
        );
        stack.write("reversed", reversed.concat());
        stack.cli("replay reversed").exits(1).says("replayed.jsonl covered");

        let _tallyd = stack.start("run");
        stack.write("mended", read(fixture.dir.join("mended.jsonl")).replace("/mended", "/again"));
        stack.cli("send mended").exits(0);
        eventually(|| same(stack.api.metric(&["records_total", "latency", "ignored"]), 1.0));
        let routes = stack.api.get(&format!("admin/latency/routes?date={}", day(AUGUST_26))).to_string();
        assert!(routes.contains("/mended") && !routes.contains("/again"), "{routes}");
    }
}
