//! Three workers and two API processes, with every feature, a declared ranking of each mode, a minimum and a distinct
//! count with refunds, orders with lines and change data, under continuous traffic and faults in a seeded order.
//! All answers are compared with the models before each fault that makes tallyd count again, which would hide an
//! error, and at the end of each round.
//! `scripts/faults` runs many rounds.

mod injection;
mod round;
mod traffic;

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use fastrand::Rng;

use self::injection::Fault::{self, FreezeWorker, RedisEmptiedWhileIdle, RedisRestartsFromSnapshot};
use self::injection::ROUND;
use self::round::Round;
use self::traffic::{Traffic, order_rankings, send};
use crate::harness::events::*;
use crate::harness::*;

/// Returns the number of events. Each round has topics and a Redis of its own.
fn run_rounds(
    binary: PathBuf,
    seeds: std::ops::Range<u64>,
    faults: &[Fault],
    events: u64,
    patience: u64,
) -> Result<u64, String> {
    // One round keeps two cores busy.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock();
    let (mut kafka, mut postgres, mut total) = (ApacheKafka::start(free_port(), |_| {}), Postgres::new(), 0);
    for seed in seeds {
        sql(&postgres.url(), "drop schema public cascade; create schema public");
        let redis = RedisServer::local(&[]);
        let proxy = Proxy::start(redis.port);
        let settings = json!({ "redis": { "url": format!("redis://127.0.0.1:{}", proxy.port) }, "database": { "url": postgres.url() } });
        let mut stack = Stack::on(Broker::at(kafka.port), settings);
        let registry = Registry::start();
        stack.configure(registry.settings());
        stack.binary = binary.clone();
        stack.configure(json!({ "latency": { "objectives": objectives() }, "http": { "ingest_token": "ingest" } }));
        stack.broker.create_topics(&["orders", "carts", "rows"].map(|name| stack.topic(name)), &[]);
        stack.declare(order_rankings());
        stack.configure(json!({
            "rankings": with(cart_rankings(&stack.topic("carts")), row_rankings(&stack.topic("rows"))),
            "mappings": { stack.topic("rows"): { "envelope": "upsert" } },
        }));
        let apis = [stack.api, Api(free_port())];
        let _servers = apis.map(|api| stack.start_at("serve", api));
        postgres.restart_copying("data", "older");
        let traffic = Mutex::new(Traffic::new(seed));
        let done = AtomicBool::new(false);
        let (workers, rng) = ([(); 3].map(|()| stack.spawn("worker")).into(), Rng::with_seed(seed));
        let mut round = Round {
            stack: &stack,
            kafka: &mut kafka,
            postgres: &mut postgres,
            redis,
            proxy,
            registry,
            workers,
            apis,
            traffic: &traffic,
            rng,
            patience,
            has_lost_redis: false,
            tests_completeness: binary == crate::harness::binary(),
            posts: Vec::new(),
        };
        round.wait_for_stores_to_begin();
        let mut faults = faults.to_vec();
        round.rng.shuffle(&mut faults);
        let (producer, per_fault) =
            (stack.broker.producer(&[("sticky.partitioning.linger.ms", "0")]), events.div_ceil(faults.len() as u64));
        std::thread::scope(|scope| {
            // Faults wait for their share of the events, and the traffic goes on while they last.
            let _stop = StopOnDrop(&done);
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    send(&stack, &producer, &traffic, per_fault / 20, events);
                    // Past its quota the traffic thins out ever more, or each slow fault would make the next one slower.
                    let excess = traffic.lock().unwrap().sent.saturating_sub(events);
                    pause(if excess == 0 { 40 } else { 160 + 2000 * excess / events });
                }
            });
            for (at, fault) in faults.iter().enumerate() {
                within(300, || same(traffic.lock().unwrap().sent >= per_fault * (at as u64 + 1), true));
                let start = Instant::now();
                round.inject(*fault).map_err(|error| format!("seed {seed}, after {:?}: {error}", &faults[..=at]))?;
                println!("{fault:?} took {:.1?}", start.elapsed());
            }
            Check::Ok(())
        })?;
        // After all the faults, so that what the stores remember of them has been through those too.
        round.send_again()?;
        let traffic = traffic.lock().unwrap();
        round.compare(&traffic).map_err(|error| format!("seed {seed}, after {faults:?}: {error}"))?;
        assert!(round.workers.iter_mut().all(Process::is_running));
        assert_eq!(stack.cli("dead-letters --json").exits(0).json(), json!([]));
        let status = apis[0].get("admin/status").to_string();
        assert!(status.contains(r#""gaps":[]"#) && !status.contains(r#""gaps":[{"#), "a gap was reported: {status}");
        total += traffic.sent;
        println!("seed {seed}: {} faults over {} events, no difference", faults.len(), traffic.sent);
    }
    Ok(total)
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
#[ignore = "needs scripts/test --full"]
fn nothing_is_lost_or_counted_twice() {
    let number = |name: &str, default| {
        std::env::var(format!("TALLYD_TEST_{name}")).map_or(default, |text| text.parse().unwrap())
    };
    let (seed, rounds) = (number("SEED", 1), number("ROUNDS", 1));
    let events = run_rounds(binary(), seed..seed + rounds, &ROUND, number("EVENTS", 20_000), 120);
    let events = events.unwrap_or_else(|error| panic!("{error}"));
    println!("{} faults over {events} events, no difference", rounds * ROUND.len() as u64);
}

#[test]
#[ignore = "needs scripts/test --full"]
fn without_the_checkpoint_comparison_the_fault_test_fails() {
    // The comparison is Lua, so it stands in the binary as text. `~=` becomes an `and` that is never true.
    let (comparison, never) = (b"~= update.from then", b"and false      then");
    let (dir, mut bytes) = (tempfile::tempdir().unwrap(), std::fs::read(binary()).unwrap());
    let places: Vec<usize> = memchr::memmem::find_iter(&bytes, comparison).collect();
    assert!(!places.is_empty());
    places.into_iter().for_each(|at| bytes[at..at + never.len()].copy_from_slice(never));
    std::fs::write(dir.path().join("bytes"), bytes).unwrap();
    run(std::process::Command::new("install").args(["bytes", "tallyd"]).current_dir(&dir));
    let faults = [
        RedisRestartsFromSnapshot,
        FreezeWorker,
        RedisEmptiedWhileIdle,
        RedisRestartsFromSnapshot,
        RedisRestartsFromSnapshot,
    ];
    // Not every round commits at a moment that shows it, and the first that does ends the run.
    let error = run_rounds(dir.path().join("tallyd"), 1..9, &faults, 10_000, 5).unwrap_err();
    assert!(["count on", "DAILY", "WEEKLY", "rankings/"].iter().any(|figure| error.contains(figure)), "{error}");
}
