//! Three workers and two API processes, with every feature, a declared ranking of each mode, orders with
//! lines and change data, under continuous traffic and faults in a seeded order. All answers are compared with
//! the models before each fault that makes tallyd count again, which would hide an error, and at the end of
//! each round.
//! `scripts/faults` runs many rounds.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};

use crate::harness::events::*;
use crate::harness::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    KillWorker,
    FreezeWorker,
    KillSettler,
    FreezeSettler,
    WorkerLeavesAndJoins,
    RedisRestartsEmpty,
    RedisRestartsFromSnapshot,
    RedisEmptiedWhileIdle,
    RedisFrozen,
    RedisFull,
    ScriptFlush,
    ReplyLost,
    RedisDemoted,
    PostgresRestarts,
    PostgresRestored,
    KafkaRestarts,
    PartitionAdded,
    Transactions,
    Rebuild,
    RebuildKilled,
    Replay,
    RetentionRaised,
    Prune,
    RegistryFails,
    MendsResent,
    PostsRepeated,
}

use Fault::*;

/// Those that cost little come more than once.
const ROUND: [Fault; 29] = [
    KillWorker,
    KillWorker,
    FreezeWorker,
    KillSettler,
    FreezeSettler,
    WorkerLeavesAndJoins,
    RedisRestartsEmpty,
    RedisRestartsFromSnapshot,
    RedisEmptiedWhileIdle,
    RedisFrozen,
    RedisFull,
    ScriptFlush,
    ScriptFlush,
    ReplyLost,
    ReplyLost,
    RedisDemoted,
    PostgresRestarts,
    PostgresRestored,
    KafkaRestarts,
    PartitionAdded,
    Transactions,
    Rebuild,
    RebuildKilled,
    Replay,
    RetentionRaised,
    Prune,
    RegistryFails,
    MendsResent,
    PostsRepeated,
];

const PROJECTIONS: [&str; 11] = [
    "accommodations",
    "applications",
    "latency",
    "ranking",
    "rankings.carts",
    "rankings.distinct",
    "rankings.first-carts",
    "rankings.once",
    "rankings.plain",
    "rankings.rows",
    "rankings.versioned",
];

/// The declared rankings that have a ledger.
const WITH_IDS: [&str; 5] = ["carts", "first-carts", "once", "rows", "versioned"];

/// Longer than a settler's lease of 2 s.
const PAST_THE_LEASE: Duration = Duration::from_millis(2500);

struct Traffic {
    model: Model,
    /// The events of the reservations topic, to be replayed.
    reservations: Vec<Value>,
    /// The records of the topic `orders`, which go to any partition.
    orders: Vec<Value>,
    /// The orders with lines, in the order in which they were sent. One id always goes to one partition.
    carts: Vec<Value>,
    /// The change data, sent as the carts are.
    rows: Vec<Value>,
    rng: Rng,
    sent: u64,
}

struct Round<'a> {
    stack: &'a Stack,
    kafka: &'a mut ApacheKafka,
    postgres: &'a mut Postgres,
    redis: RedisServer,
    proxy: Proxy,
    registry: Registry,
    workers: Vec<Process>,
    apis: [Api; 2],
    traffic: &'a Mutex<Traffic>,
    rng: Rng,
    patience: u64,
    has_lost_redis: bool,
    /// `false` for a binary that is broken on purpose, and has to fail on a figure.
    tests_completeness: bool,
    /// Each request's path and body.
    posts: Vec<(String, String)>,
}

/// Holds the lock until the broker has every record, so whoever takes it sees a model of all that was sent.
fn send(stack: &Stack, producer: &FutureProducer, traffic: &Mutex<Traffic>, count: u64, scale: u64) {
    let traffic = &mut *traffic.lock().unwrap();
    let mut records: Vec<(String, String)> = Vec::new();
    let mut carts = Vec::new();
    let mut rows = Vec::new();
    for at in 0..count {
        if at % 12 == 1 {
            carts.push(random_cart(&mut traffic.rng, scale / 12, *NOW));
            continue;
        }
        if at % 12 == 7 {
            rows.push(random_row(&mut traffic.rng, scale / 12, *NOW));
            continue;
        }
        if at % 6 == 0 {
            let order = random_order(&mut traffic.rng, scale / 2, *NOW);
            records.push((stack.topic("orders"), order.to_string()));
            traffic.orders.push(order);
            continue;
        }
        let event = random_event(&mut traffic.rng, scale);
        traffic.model.add(&event);
        records.push((stack.topic_of(&event), event.to_string()));
        if event.get("reservationId").is_some() {
            traffic.reservations.push(event);
        }
    }
    Stack::deliver(producer, records.iter().map(|(topic, value)| FutureRecord::to(topic).payload(value.as_bytes())));
    stack.produce_rows(producer, "carts", &carts);
    stack.produce_rows(producer, "rows", &rows);
    traffic.carts.extend(carts);
    traffic.rows.extend(rows);
    traffic.sent += count;
}

fn order_rankings() -> Value {
    let mut rankings = every_mode(&["day", "week", "24h"]);
    rankings["versioned"]["periods"] = json!(["day", "all", "7d"]);
    rankings
}

impl Round<'_> {
    fn compare(&self, traffic: &Traffic) -> Check {
        pause(600);
        try_within(self.patience.max(30), || {
            let status = self.apis[0].try_get("admin/status")?;
            let logs = || self.workers.iter().map(Process::log).collect::<Vec<_>>().join("\n");
            let mut names: Vec<String> = serde_json::from_value(each(&status["projections"], "name")).unwrap();
            names.sort();
            same(names, PROJECTIONS)?;
            same(each(&status["projections"], "lag"), json!(PROJECTIONS.map(|_| 0)))
                .map_err(|_| format!("{status}\n{}", logs()))
        })?;
        let may_be_incomplete = self.has_lost_redis || !self.tests_completeness;
        let rankings = [
            RankingModel::of(&order_rankings(), &traffic.orders),
            RankingModel::of(&cart_rankings(&self.stack.topic("carts")), &traffic.carts),
            RankingModel::of_change_data(&row_rankings(&self.stack.topic("rows")), &traffic.rows),
        ]
        .map(|model| if may_be_incomplete { model.after_a_loss() } else { model });
        for api in self.apis {
            try_within(self.patience, || traffic.model.verify(api))?;
            let (latency, from) = (&traffic.model.latency, (*NOW - DAY - 1500) / 300 * 300);
            try_within(self.patience, || latency.verify_range(api, (from, from + DAY), "shop", "/r1", 300))?;
            try_within(self.patience, || latency.verify_objectives(api, may_be_incomplete))?;
            for model in &rankings {
                try_within(self.patience, || model.verify(api))?;
            }
        }
        Ok(())
    }

    /// A snapshot or a replica from before then is an emptied Redis, which is another fault.
    fn wait_for_stores_to_begin(&self) {
        let in_sql = ["accommodations", "applications"];
        for name in PROJECTIONS.iter().filter(|name| !in_sql.contains(name)) {
            let checkpoints = self.stack.key(&format!("{{{}}}:checkpoints", name.replace('.', ":")));
            within(120, || same(self.redis.get::<bool>(&["HEXISTS", &checkpoints, "began"]), true));
        }
    }

    fn command_succeeds(&self, line: &str) -> Check {
        self.stack.spawn(line).succeeds_within(300).map_err(|error| format!("{line}: {error}"))
    }

    /// A file of the latest records, which the workers may be reading just now.
    fn write_latest(&self, records: &[Value]) -> String {
        self.stack.write_records(&records[records.len().saturating_sub(500)..])
    }

    /// All the records are on Kafka too, since Redis may be emptied later. So the ranking that would count
    /// them again is left out.
    fn replay_latest_into_rankings(&self) -> Check {
        let [orders, carts, rows] = {
            let traffic = self.traffic.lock().unwrap();
            [&traffic.orders, &traffic.carts, &traffic.rows].map(|records| self.write_latest(records))
        };
        self.command_succeeds(&format!("replay {orders} --ranking once --ranking versioned --ranking distinct"))?;
        self.command_succeeds(&format!("replay {carts} --ranking carts --ranking first-carts"))?;
        self.command_succeeds(&format!("replay {rows} --ranking rows"))
    }

    fn signal_workers(&self, signal: i32) {
        for worker in &self.workers {
            worker.signal(signal);
        }
    }

    /// Whether a ranking with ids has committed records that are not yet on its boards.
    fn has_unsettled_records(&self) -> bool {
        let mut command = vec!["EXISTS".to_owned()];
        for name in WITH_IDS {
            command.extend(["inbox", "journal"].map(|key| self.stack.key(&format!("{{rankings:{name}}}:{key}"))));
        }
        self.redis.get::<u32>(&Vec::from_iter(command.iter().map(String::as_str))) > 0
    }

    /// Stops the workers at a moment when records wait to be settled. Any worker may be the settler, so all
    /// of them are stopped.
    fn freeze_workers_while_settling(&self) -> Check {
        let deadline = Instant::now() + Duration::from_secs(120);
        while Instant::now() < deadline {
            if self.has_unsettled_records() {
                self.signal_workers(libc::SIGSTOP);
                // A script that was already on its way may still finish the work.
                pause(20);
                if self.has_unsettled_records() {
                    return Ok(());
                }
                self.signal_workers(libc::SIGCONT);
            }
            pause(3);
        }
        Err("no worker was caught while it settled".into())
    }

    /// With a schema that no worker has seen.
    fn send_avro(&mut self) {
        let events = Vec::from_iter((0..200).map(|_| reservation(self.rng.u64(..), self.rng.u8(..40), *NOW)));
        let (topic, values) =
            (self.stack.topic("reservations"), Vec::from_iter(events.iter().map(self.registry.reservation_writer())));
        let traffic = &mut *self.traffic.lock().unwrap();
        events.iter().for_each(|event| traffic.model.add(event));
        let records =
            (0..).zip(&values).map(|(at, value)| FutureRecord::to(&topic).partition(at % 4).payload(&value[..]));
        Stack::deliver(&self.stack.broker.producer(&[]), records);
    }

    /// The rankings with a weight reject these orders, and `distinct` counts them as they are.
    fn reject_and_mend(&mut self) -> Check {
        let is_counted = |order: &Value| order["status"] == "PAID" && order["test"] == false;
        let mut mended = Vec::from_iter(orders(self.rng.u64(..), 100, *NOW).into_iter().filter(is_counted));
        for (at, order) in mended.iter_mut().enumerate() {
            order["line"] = json!(format!("mended-{at}"));
        }
        let spoil = |order: &Value| with(order.clone(), json!({ "quantity": format!("some {}", order["quantity"]) }));
        let traffic = &mut *self.traffic.lock().unwrap();
        self.stack.send_orders(&Vec::from_iter(mended.iter().map(spoil)));
        let export = try_within(self.patience.max(30), || {
            let export = self.stack.cli("dead-letters --export");
            let projections =
                export.json_lines().iter().map(|line| line["projections"].as_array().unwrap().len()).sum();
            same::<usize, _>(projections, 3 * mended.len()).map(|()| export.out)
        })?;
        self.stack.write("mended", export.replace("some ", ""));
        traffic.orders.extend(mended);
        self.command_succeeds("send mended")
    }

    fn post(&mut self) -> Check {
        let traffic = &mut *self.traffic.lock().unwrap();
        let events = Vec::from_iter((0..300).map(|_| random_event(&mut self.rng, 1000)));
        let orders = orders(self.rng.u64(..), 100, *NOW);
        events.iter().for_each(|event| traffic.model.add(event));
        self.posts.push(("/api/v1/events".into(), lines(&events)));
        self.posts.push((format!("/api/v1/events?topic={}", self.stack.topic("orders")), lines(&orders)));
        traffic.orders.extend(orders);
        self.send_again()
    }

    /// The mended file and the requests, if there are any yet.
    fn send_again(&self) -> Check {
        let headers = [("Authorization", "Bearer ingest"), ("Idempotency-Key", "the same")];
        for ((path, body), api) in self.posts.iter().flat_map(|post| self.apis.map(|api| (post, api))) {
            try_within(self.patience.max(30), || same(api.request("POST", path, &headers, body)?.status, 200))?;
        }
        if self.stack.dir.path().join("mended").exists() { self.command_succeeds("send mended") } else { Ok(()) }
    }

    fn worker_with_longer_retention(&self) -> Process {
        let mut settings = self.stack.settings.clone();
        settings["ranking"]["retention_days"] = json!(90);
        settings["latency"]["retention_days"] = json!(30);
        for declaration in settings["rankings"].as_object_mut().unwrap().values_mut() {
            declaration["retention_days"] = json!(90);
        }
        self.stack.write("longer.toml", toml::to_string(&settings).unwrap());
        self.stack.spawn("worker --config longer.toml")
    }

    fn inject(&mut self, fault: Fault) -> Check {
        let worker = self.rng.usize(..3);
        if matches!(fault, RedisRestartsEmpty | RedisEmptiedWhileIdle | PostgresRestored | Rebuild) {
            let traffic = self.traffic.lock().unwrap();
            self.compare(&traffic)?;
            self.has_lost_redis |= matches!(fault, RedisRestartsEmpty | RedisEmptiedWhileIdle);
            if fault == RedisEmptiedWhileIdle {
                self.redis.run(&["FLUSHALL"]);
                return self.compare(&traffic);
            }
        }
        match fault {
            KillWorker => self.workers[worker] = self.stack.spawn("worker"),
            KillSettler => {
                self.freeze_workers_while_settling()?;
                self.workers.clear();
                self.workers.extend([(); 3].map(|()| self.stack.spawn("worker")));
            }
            FreezeSettler => {
                self.freeze_workers_while_settling()?;
                let frozen_at = Instant::now();
                // The replays take over the lease and settle the same entries, so the settler wakes up outdated.
                self.replay_latest_into_rankings()?;
                std::thread::sleep(PAST_THE_LEASE.saturating_sub(frozen_at.elapsed()));
                self.signal_workers(libc::SIGCONT);
            }
            FreezeWorker => {
                self.workers[worker].signal(libc::SIGSTOP);
                pause(5500);
                self.workers[worker].signal(libc::SIGCONT);
            }
            WorkerLeavesAndJoins => {
                self.workers[worker].stop(libc::SIGTERM);
                pause(700);
                self.workers[worker] = self.stack.spawn("worker");
            }
            RedisRestartsEmpty => {
                self.redis.forget_snapshot();
                self.redis.restart();
            }
            RedisRestartsFromSnapshot => {
                self.redis.run(&["SAVE"]);
                pause(700);
                self.redis.restart();
            }
            RedisEmptiedWhileIdle => unreachable!(),
            RedisFrozen => {
                self.redis.set_frozen(true);
                pause(3300);
                self.redis.set_frozen(false);
            }
            RedisFull => {
                self.redis.run(&["CONFIG", "SET", "maxmemory", "1"]);
                pause(700);
                self.redis.run(&["CONFIG", "SET", "maxmemory", "0"]);
            }
            ScriptFlush => self.redis.run(&["SCRIPT", "FLUSH"]),
            ReplyLost => {
                self.proxy.lose_replies(3);
                try_within(120, || same(self.proxy.replies_to_lose(), 0))?;
            }
            RedisDemoted => {
                let successor = RedisServer::local(&[]);
                successor.run(&["REPLICAOF", "127.0.0.1", &self.redis.port.to_string()]);
                eventually(|| {
                    contains(&successor.try_run::<String>(&["INFO", "replication"])?, "master_link_status:up")
                });
                successor.run(&["REPLICAOF", "NO", "ONE"]);
                // What the old primary takes meanwhile is lost.
                pause(300);
                self.proxy.lead_to(successor.port);
                let demoted = std::mem::replace(&mut self.redis, successor);
                demoted.run(&["REPLICAOF", "127.0.0.1", &self.redis.port.to_string()]);
                pause(1200);
            }
            PostgresRestarts => self.postgres.restart_copying("data", "older"),
            PostgresRestored => self.postgres.restart_copying("older", "data"),
            KafkaRestarts => self.kafka.restart(),
            PartitionAdded => {
                let topic = self.rng.choice(["timings", "reservations", "applications", "orders", "rows"]).unwrap();
                self.stack.broker.add_partition(&self.stack.topic(topic));
            }
            Transactions => {
                let (producer, timeout) =
                    (self.stack.broker.producer(&[("transactional.id", &unique())]), Duration::from_secs(60));
                producer.init_transactions(timeout).unwrap();
                producer.begin_transaction().unwrap();
                send(self.stack, &producer, self.traffic, 200, 1000);
                producer.commit_transaction(timeout).unwrap();
                producer.begin_transaction().unwrap();
                self.stack.send_with(&producer, &traffic(self.rng.u64(..), 200));
                self.stack.send_orders_with(&producer, &orders(self.rng.u64(..), 50, *NOW));
                let rows = Vec::from_iter((0..50).map(|_| random_row(&mut self.rng, 200, *NOW)));
                self.stack.produce_rows(&producer, "rows", &rows);
                producer.abort_transaction(timeout).unwrap();
            }
            Rebuild => {
                self.command_succeeds("replay --rebuild --yes")?;
                self.has_lost_redis = false;
            }
            MendsResent => {
                self.reject_and_mend()?;
                self.workers[worker] = self.stack.spawn("worker");
                self.send_again()?;
            }
            PostsRepeated => {
                self.post()?;
                self.workers[worker] = self.stack.spawn("worker");
                self.send_again()?;
            }
            RebuildKilled => {
                let mut rebuild = self.stack.spawn("replay --rebuild --yes");
                pause(self.rng.u64(300..2500));
                rebuild.stop(libc::SIGKILL);
            }
            Replay => {
                self.replay_latest_into_rankings()?;
                let reservations = self.write_latest(&self.traffic.lock().unwrap().reservations);
                self.command_succeeds(&format!("replay {reservations}"))?;
            }
            RegistryFails => {
                self.registry.set(self.rng.choice([Mood::Down, Mood::Slow, Mood::Refusing, Mood::Misrouted]).unwrap());
                self.send_avro();
                self.workers[worker] = self.stack.spawn("worker");
                pause(3000);
                self.registry.set(Mood::Well);
            }
            RetentionRaised => {
                self.workers[worker] = self.worker_with_longer_retention();
                pause(1000);
            }
            Prune => {
                // The raise gives `prune` something to lower, wherever in the round this comes.
                self.workers[worker] = self.worker_with_longer_retention();
                pause(1000);
                self.workers[worker] = self.stack.spawn("worker");
                self.command_succeeds("prune --yes")?;
            }
        }
        Ok(())
    }
}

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
        let (traffic, done) = (
            Mutex::new(Traffic {
                model: Model::default(),
                reservations: Vec::new(),
                orders: Vec::new(),
                carts: Vec::new(),
                rows: Vec::new(),
                rng: Rng::with_seed(seed),
                sent: 0,
            }),
            AtomicBool::new(false),
        );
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
