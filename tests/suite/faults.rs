//! Three workers and two API processes under continuous traffic and faults in a seeded order. All answers
//! are compared with the model before each fault that makes tallyd count again, which would hide an error,
//! and at the end of each round. `scripts/faults` runs many rounds.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};

use crate::harness::events::*;
use crate::harness::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    KillWorker,
    FreezeWorker,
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
}

use Fault::*;

/// Those that cost little come more than once.
const ROUND: [Fault; 20] = [
    KillWorker,
    KillWorker,
    KillWorker,
    FreezeWorker,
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
];

struct Traffic {
    model: Model,
    rng: Rng,
    sent: u64,
}

struct Round<'a> {
    stack: &'a Stack,
    kafka: &'a mut ApacheKafka,
    postgres: &'a mut Postgres,
    redis: RedisServer,
    proxy: Proxy,
    workers: Vec<Process>,
    apis: [Api; 2],
    traffic: &'a Mutex<Traffic>,
    rng: Rng,
    patience: u64,
}

/// Holds the lock until the broker has every record, so whoever takes it sees a model of all that was sent.
fn send(stack: &Stack, producer: &FutureProducer, traffic: &Mutex<Traffic>, count: u64, scale: u64) {
    let traffic = &mut *traffic.lock().unwrap();
    let event = |_| {
        let event = random_event(&mut traffic.rng, scale);
        traffic.model.add(&event);
        (stack.topic_of(&event), event.to_string())
    };
    let records: Vec<(String, String)> = (0..count).map(event).collect();
    Stack::deliver(producer, records.iter().map(|(topic, value)| FutureRecord::to(topic).payload(value.as_bytes())));
    traffic.sent += count;
}

impl Round<'_> {
    fn compare(&self, traffic: &Traffic) -> Check {
        pause(600);
        try_within(self.patience.max(30), || {
            let status = self.apis[0].try_get("admin/status")?;
            let logs = || self.workers.iter().map(Process::log).collect::<Vec<_>>().join("\n");
            same(each(&status["projections"], "lag"), json!([0, 0, 0, 0])).map_err(|_| format!("{status}\n{}", logs()))
        })?;
        self.apis.iter().try_for_each(|api| try_within(self.patience, || traffic.model.verify(*api)))
    }

    fn inject(&mut self, fault: Fault) -> Check {
        let worker = self.rng.usize(..3);
        if matches!(fault, RedisRestartsEmpty | RedisEmptiedWhileIdle | PostgresRestored) {
            let traffic = self.traffic.lock().unwrap();
            self.compare(&traffic)?;
            if fault == RedisEmptiedWhileIdle {
                self.redis.run(&["FLUSHALL"]);
                return self.compare(&traffic);
            }
        }
        match fault {
            KillWorker => self.workers[worker] = self.stack.spawn("worker"),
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
            PartitionAdded => self.stack.broker.add_partition(
                &self.stack.topic(self.rng.choice(["timings", "reservations", "applications"]).unwrap()),
            ),
            Transactions => {
                let (producer, timeout) =
                    (self.stack.broker.producer(&[("transactional.id", &unique())]), Duration::from_secs(60));
                producer.init_transactions(timeout).unwrap();
                producer.begin_transaction().unwrap();
                send(self.stack, &producer, self.traffic, 200, 1000);
                producer.commit_transaction(timeout).unwrap();
                producer.begin_transaction().unwrap();
                self.stack.send_with(&producer, &traffic(self.rng.u64(..), 200));
                producer.abort_transaction(timeout).unwrap();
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
    let (mut kafka, mut postgres, mut total) = (ApacheKafka::start(free_port(), |_| {}), Postgres::new(), 0);
    for seed in seeds {
        sql(&postgres.url(), "drop schema public cascade; create schema public");
        let redis = RedisServer::local(&[]);
        let proxy = Proxy::start(redis.port);
        let settings = json!({ "redis": { "url": format!("redis://127.0.0.1:{}", proxy.port) }, "database": { "url": postgres.url() } });
        let mut stack = Stack::on(Broker::at(kafka.port), settings);
        stack.binary = binary.clone();
        let apis = [stack.api, Api(free_port())];
        let _servers = apis.map(|api| stack.start_at("serve", api));
        postgres.restart_copying("data", "older");
        let (traffic, done) = (
            Mutex::new(Traffic { model: Model::default(), rng: Rng::with_seed(seed), sent: 0 }),
            AtomicBool::new(false),
        );
        let (workers, rng) = ([(); 3].map(|()| stack.spawn("worker")).into(), Rng::with_seed(seed));
        let mut round = Round {
            stack: &stack,
            kafka: &mut kafka,
            postgres: &mut postgres,
            redis,
            proxy,
            workers,
            apis,
            traffic: &traffic,
            rng,
            patience,
        };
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
                    pause(40);
                }
            });
            for (at, fault) in faults.iter().enumerate() {
                within(300, || same(traffic.lock().unwrap().sent >= per_fault * (at as u64 + 1), true));
                round.inject(*fault).map_err(|error| format!("seed {seed}, after {:?}: {error}", &faults[..=at]))?;
            }
            Check::Ok(())
        })?;
        let traffic = traffic.lock().unwrap();
        round.compare(&traffic).map_err(|error| format!("seed {seed}, after {faults:?}: {error}"))?;
        assert!(round.workers.iter_mut().all(Process::is_running));
        assert_eq!(stack.cli("dead-letters --json").exits(0).json(), json!([]));
        assert!(!apis[0].get("admin/status").to_string().contains("noticedAt"), "a gap was reported");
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
    let (comparison, never) = (b"~= move.from then", b"and false    then");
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
    let error = run_rounds(dir.path().join("tallyd"), 1..3, &faults, 10_000, 5).unwrap_err();
    assert!(["count on", "DAILY", "WEEKLY"].iter().any(|figure| error.contains(figure)), "{error}");
}
