use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use rdkafka::producer::{FutureProducer, FutureRecord};
use tempfile::TempDir;

use super::events::{lines, with};
use super::{
    Api, Broker, Model, Process, RankingModel, RedisServer, Value, block_on, eventually, free_port, json, listing,
    same, sql, unique,
};

pub const TOKEN: &str = "test-admin-token";
pub const TOPICS: [&str; 4] = ["reservations", "accommodations", "timings", "applications"];

pub fn binary() -> PathBuf {
    std::env::var_os("TALLYD_TEST_BINARY")
        .map_or(env!("CARGO_BIN_EXE_tallyd").into(), |path| std::path::absolute(path).unwrap())
}

pub struct Output {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn says(self, part: &str) -> Self {
        super::contains(&format!("{}{}", self.out, self.err), part).unwrap();
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// A Redis, topics and settings of a test's own.
pub struct Stack {
    pub redis: RedisServer,
    pub broker: Broker,
    pub settings: Value,
    pub binary: PathBuf,
    /// Of the first `run` or `serve`.
    pub api: Api,
    pub dir: TempDir,
    id: String,
}

fn overlay(base: &mut Value, changes: Value) {
    match changes {
        Value::Object(changes) if base.is_object() => {
            changes.into_iter().for_each(|(key, value)| overlay(&mut base[key], value))
        }
        value => *base = value,
    }
}

impl Stack {
    pub fn new(settings: Value) -> Self {
        Self::on(Broker::usual(), settings)
    }

    /// For tests that read no topic.
    pub fn offline(settings: Value) -> Self {
        Self::on(Broker::built_in(), settings)
    }

    pub fn on(broker: Broker, settings: Value) -> Self {
        let stack = Self::without_topics(broker, settings);
        stack.broker.create_topics(
            &[&TOPICS[..], &["dead"]].concat().iter().map(|name| stack.topic(name)).collect::<Vec<_>>(),
            &[],
        );
        stack.create_erasure_topic();
        stack
    }

    pub fn without_topics(broker: Broker, settings: Value) -> Self {
        let (redis, dir, api) = (RedisServer::start(), TempDir::new().unwrap(), Api(free_port()));
        let mut stack = Self { redis, broker, settings: json!({}), binary: binary(), api, dir, id: unique() };
        stack.configure(json!({
            "namespace": stack.id,
            "kafka": {
                "brokers": stack.broker.address,
                "dead_letter_topic": stack.topic("dead"),
                "erasure_topic": stack.topic("erasures"),
                "properties": { "session.timeout.ms": 4000, "heartbeat.interval.ms": 500 },
            },
            "redis": { "url": stack.redis.url() },
            "database": { "url": format!("sqlite://{}/tallyd.db", stack.dir.path().display()) },
            "http": { "listen": format!("127.0.0.1:{}", api.0), "admin_token": TOKEN },
            "ranking": { "topics": [stack.topic("reservations")], "accommodation_topics": [stack.topic("accommodations")] },
            "latency": { "topics": [stack.topic("timings")] },
            // Exact and live, since a held release depends on when it was first read. `masking.rs` has the defaults.
            "statistics": { "topics": [stack.topic("applications")], "release_step": 1, "round_to": 1 },
        }));
        stack.configure(settings);
        stack
    }

    /// The built-in broker cannot create a topic when tallyd asks for it.
    fn create_erasure_topic(&self) {
        self.broker.create_topics(&[self.topic("erasures")], &[("cleanup.policy", "compact")]);
    }

    /// For the processes that start afterwards.
    pub fn configure(&mut self, changes: Value) {
        overlay(&mut self.settings, changes);
        self.write("tallyd.toml", self.toml());
    }

    pub fn with_default_masking(mut self) -> Self {
        self.settings["statistics"]
            .as_object_mut()
            .unwrap()
            .retain(|key, _| key != "release_step" && key != "round_to");
        self.configure(json!({}));
        self
    }

    /// Runs a line as a user's shell would, with `tallyd` on its path.
    pub fn shell(&self, line: &str) -> Output {
        let mut command = Command::new("sh");
        command.env_clear().args(["-c", &format!("tallyd() {{ \"$0\" \"$@\"; }}; {line}")]).arg(&self.binary);
        Self::finish(command.current_dir(&self.dir))
    }

    pub fn toml(&self) -> String {
        toml::to_string(&self.settings).unwrap()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.dir.path().join(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.dir.path().join(name)).unwrap()
    }

    pub fn topic(&self, name: &str) -> String {
        format!("{name}-{}", self.id)
    }

    pub fn key(&self, rest: &str) -> String {
        format!("{}:{rest}", self.id)
    }

    pub fn group(&self, projection: &str) -> String {
        format!("{}.{projection}", self.id)
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.binary);
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("TALLYD")) {
            command.env_remove(name);
        }
        command.args(line.split(' ')).current_dir(&self.dir);
        command
    }

    pub fn finish(command: &mut Command) -> Output {
        let output = command.output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Output { code: output.status.code().unwrap_or(-1), out, err }
    }

    pub fn cli(&self, line: &str) -> Output {
        Self::finish(&mut self.command(line))
    }

    pub fn spawn(&self, line: &str) -> Process {
        Process::start(&mut self.command(line), self.dir.path())
    }

    /// `run` or `serve`.
    #[must_use]
    pub fn start(&self, command: &str) -> Process {
        self.start_at(command, self.api)
    }

    #[must_use]
    pub fn start_at(&self, command: &str, api: Api) -> Process {
        let address = format!("127.0.0.1:{}", api.0);
        let process = Process::start(self.command(command).env("TALLYD_HTTP__LISTEN", address), self.dir.path());
        eventually(|| api.try_get("/healthz").map_err(|error| format!("{error}: {}", process.log())));
        process
    }

    pub fn topic_of(&self, event: &Value) -> String {
        self.topic(match event["type"].as_str().unwrap().split('.').next().unwrap() {
            "reservation" => "reservations",
            "accommodation" => "accommodations",
            "request" => "timings",
            _ => "applications",
        })
    }

    /// Over the four partitions in turn, so that related events arrive in any order.
    pub fn send(&self, events: &[Value]) {
        self.send_with(&self.broker.producer(&[]), events);
    }

    pub fn send_with(&self, producer: &FutureProducer, events: &[Value]) {
        let records: Vec<(String, String)> =
            events.iter().map(|event| (self.topic_of(event), event.to_string())).collect();
        let record = |(at, (topic, value))| {
            FutureRecord::to(String::as_str(topic)).partition(at as i32 % 4).payload(String::as_bytes(value))
        };
        Self::deliver(producer, records.iter().map(|(topic, value)| (topic, value)).enumerate().map(record));
    }

    /// To the first partition, in order.
    pub fn send_raw(&self, topic: &str, values: &[impl AsRef<[u8]>]) {
        let topic = self.topic(topic);
        Self::deliver(
            &self.broker.producer(&[]),
            values.iter().map(|value| FutureRecord::to(&topic).partition(0).payload(value.as_ref())),
        );
    }

    pub fn deliver<'a>(producer: &FutureProducer, records: impl IntoIterator<Item = FutureRecord<'a, [u8], [u8]>>) {
        let deliveries: Vec<_> = records
            .into_iter()
            .map(|record| producer.send_result(record).map_err(|(error, _)| error).unwrap())
            .collect();
        block_on(async {
            for delivery in deliveries {
                delivery.await.unwrap().map_err(|(error, _)| error).unwrap();
            }
        });
    }

    /// Stores further events with no broker involved.
    pub fn replay(&self, events: &[Value]) {
        let name = format!("{}.jsonl", unique());
        self.write(&name, lines(events));
        self.cli(&format!("replay {name} --add")).exits(0);
    }

    /// The answers become the model's, and still are after the caches have been refreshed.
    #[track_caller]
    pub fn settles(&self, events: &[Value]) {
        let model = Model::of(events);
        eventually(|| model.verify(self.api));
        super::pause(700);
        super::within(10, || model.verify(self.api));
    }

    /// Waits until workers read every partition and have nothing left to read.
    #[track_caller]
    pub fn catches_up(&self) -> Value {
        self.catches_up_despite(&[])
    }

    /// The same, where problems of these states may remain.
    #[track_caller]
    pub fn catches_up_despite(&self, states: &[&str]) -> Value {
        // The status may be that old.
        super::pause(500);
        eventually(|| {
            let status = self.api.try_get("admin/status")?;
            let problems = status["problems"].as_array().unwrap();
            let idle = (status["state"] == "ok") == problems.is_empty()
                && problems.iter().all(|problem| states.iter().any(|state| problem["state"] == *state))
                && status["projections"].as_array().unwrap().iter().all(|p| p["lag"] == 0);
            if idle { Ok(status) } else { Err(status.to_string()) }
        })
    }
}

/// For declared rankings.
impl Stack {
    /// With no feature, and rankings that only files feed.
    pub fn ranking_files(rankings: Value) -> Self {
        Self::offline(json!({ "features": [], "rankings": rankings }))
    }

    /// With no feature, and rankings of the topic `orders`.
    pub fn ranking_orders(rankings: Value) -> Self {
        let mut stack = Self::without_topics(Broker::usual(), json!({ "features": [] }));
        stack.broker.create_topics(&[stack.topic("orders"), stack.topic("dead")], &[]);
        stack.create_erasure_topic();
        stack.declare(rankings);
        stack
    }

    /// Adds rankings of the topic `orders`, or changes them, for the processes that start afterwards.
    pub fn declare(&mut self, mut rankings: Value) {
        for declaration in rankings.as_object_mut().unwrap().values_mut() {
            declaration["topics"] = json!([self.topic("orders")]);
        }
        self.configure(json!({ "rankings": rankings }));
    }

    /// Declares the catalog `products` of a new topic of that name.
    pub fn declare_products(&mut self, catalog: Value) {
        let topics = [self.topic("products")];
        self.broker.create_topics(&topics, &[]);
        self.configure(json!({ "catalogs": { "products": with(catalog, json!({ "topics": topics })) } }));
    }

    /// Replays the entries as a new file into the catalog `products`.
    pub fn replay_products(&self, entries: &[Value]) -> Output {
        self.cli(&format!("replay {} --json --catalog products", self.write_records(entries)))
    }

    /// Over the four partitions in turn.
    pub fn send_orders(&self, records: &[Value]) {
        self.send_orders_with(&self.broker.producer(&[]), records);
    }

    pub fn send_orders_with(&self, producer: &FutureProducer, records: &[Value]) {
        let topic = self.topic("orders");
        let values: Vec<String> = records.iter().map(Value::to_string).collect();
        let records = values.iter().enumerate();
        Self::deliver(
            producer,
            records.map(|(at, value)| FutureRecord::to(&topic).partition(at as i32 % 4).payload(value.as_bytes())),
        );
    }

    /// Returns the name of a new file. Each line gets a serial, so that no other file is taken for this one.
    pub fn write_records(&self, records: &[Value]) -> String {
        let name = format!("{}.jsonl", unique());
        let numbered =
            |(at, record): (usize, &Value)| with(record.clone(), json!({ "serial": format!("{name}:{at}") }));
        self.write(&name, lines(&records.iter().enumerate().map(numbered).collect::<Vec<_>>()));
        name
    }

    /// Replays the records as a new file into the rankings, whose names are separated by spaces.
    pub fn replay_into(&self, rankings: &str, records: &[Value]) -> Output {
        let options: String = rankings.split(' ').map(|name| format!(" --ranking {name}")).collect();
        self.cli(&format!("replay {} --json --add{options}", self.write_records(records)))
    }

    /// The names of all declared rankings, as `replay_into` takes them.
    pub fn ranking_names(&self) -> String {
        Vec::from_iter(self.settings["rankings"].as_object().unwrap().keys().cloned()).join(" ")
    }

    /// Replays the files into all declared rankings. `arguments` has the files' names and any options.
    pub fn replay_into_all(&self, arguments: &str) -> Output {
        let options = self.ranking_names().replace(' ', " --ranking ");
        self.cli(&format!("replay {arguments} --json --ranking {options}"))
    }

    /// Waits until a board's state is `ok` and its `listing` is `expected`, and returns the answer.
    #[track_caller]
    pub fn shows(&self, path: &str, expected: &str) -> Value {
        eventually(|| {
            let answer = self.api.try_get(path)?;
            let check = same(&answer["state"], "ok").and(same(listing(&answer["items"]), expected));
            check.map(|()| answer).map_err(|error| format!("{path}: {error}"))
        })
    }

    /// The seconds that each key of data has left; -1 if the key never expires.
    pub fn lifetimes_of_data(&self) -> BTreeMap<String, i64> {
        let bookkeeping = [":meta", ":checkpoints", ":evictions", ":declared", ":settler"];
        let mut lifetimes = BTreeMap::new();
        for key in self.redis.keys("*") {
            if !bookkeeping.iter().any(|end| key.ends_with(end)) {
                let seconds = self.redis.get(&["TTL", &key]);
                lifetimes.insert(key, seconds);
            }
        }
        lifetimes
    }

    #[track_caller]
    pub fn all_data_expires(&self) {
        let mut lasting = self.lifetimes_of_data();
        lasting.retain(|_, seconds| *seconds == -1);
        assert!(lasting.is_empty(), "{lasting:?}");
    }

    /// The keys of a ranking that a plain sum has no use for. A window's keys are left out, since they outlast a rebuild.
    pub fn keys_of_other_scores(&self, ranking: &str) -> Vec<String> {
        let keys_of = |start: &str| self.redis.keys(&self.key(&format!("{{rankings:{ranking}}}:{start}*")));
        ["tallies:", "lines:", "order:", "values", "sightings"]
            .into_iter()
            .flat_map(keys_of)
            .filter(|key| !key.contains(":window:"))
            .collect()
    }

    /// Searches SQLite's files or PostgreSQL's tables and statistics, and Redis. Returns what leads up to the text.
    pub fn find_stored(&self, text: &str) -> Option<String> {
        let url = self.settings["database"]["url"].as_str().unwrap();
        let mut all: Vec<Vec<u8>> = match url.strip_prefix("sqlite://") {
            Some(path) => {
                ["", "-wal", "-shm"].map(|end| std::fs::read(format!("{path}{end}")).unwrap_or_default()).into()
            }
            None => {
                let tables =
                    sql(url, "select tablename from pg_tables where schemaname = 'public' union select 'pg_stats'");
                tables
                    .iter()
                    .map(|table| sql(url, &format!("select t::text from {} t", table[0])).concat().concat().into())
                    .collect()
            }
        };
        self.redis.run(&["CONFIG", "SET", "rdbcompression", "no"]);
        all.extend(self.redis.keys("*").iter().flat_map(|key| {
            [key.clone().into(), self.redis.get::<Option<Vec<u8>>>(&["DUMP", key]).unwrap_or_default()]
        }));
        all.iter().find_map(|bytes| {
            let at = memchr::memmem::find(bytes, text.as_bytes())?;
            Some(bytes[at.saturating_sub(200)..at].escape_ascii().to_string())
        })
    }

    /// A projection's part of the status.
    #[track_caller]
    pub fn projection_status(&self, name: &str) -> Value {
        let status = self.api.get("admin/status");
        let found = status["projections"].as_array().unwrap().iter().find(|projection| projection["name"] == name);
        found.cloned().unwrap_or_else(|| panic!("no {name} in {status}"))
    }

    /// As `settles`, for every declared ranking.
    #[track_caller]
    pub fn rankings_settle(&self, records: &[Value]) {
        let model = RankingModel::of(&self.settings["rankings"], records);
        eventually(|| model.verify(self.api));
        super::pause(700);
        super::within(10, || model.verify(self.api));
    }
}
