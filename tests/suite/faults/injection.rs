//! The faults, and how each one is caused.

use std::time::{Duration, Instant};

use rdkafka::producer::{FutureRecord, Producer};

use super::round::Round;
use super::traffic::send;
use crate::harness::events::*;
use crate::harness::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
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
pub const ROUND: [Fault; 29] = [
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

/// The declared rankings that have a ledger.
const WITH_IDS: [&str; 7] = ["buyers", "carts", "cheapest", "first-carts", "once", "rows", "versioned"];

/// Longer than a settler's lease of 2 s.
const PAST_THE_LEASE: Duration = Duration::from_millis(2500);

impl Round<'_> {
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
        let rankings = "--ranking once --ranking versioned --ranking distinct --ranking cheapest --ranking buyers";
        self.command_succeeds(&format!("replay {orders} {rankings}"))?;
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

    /// The four rankings with a weight reject these orders, and the rankings with `distinct` count them as they are.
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
            same::<usize, _>(projections, 4 * mended.len()).map(|()| export.out)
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
    pub fn send_again(&self) -> Check {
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

    pub fn inject(&mut self, fault: Fault) -> Check {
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
