use std::any::Any;
use std::process::Command;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{BaseProducer, FutureProducer, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use tempfile::TempDir;

use super::{Process, block_on, docker, eventually, free_port, run, same, unique, within};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka");
/// In a broker's first minutes, Java's optimising compiler takes more of the processor than it saves.
const SHORT_LIVED: [(&str, &str); 1] = [("JDK_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")];
pub const TIMEOUT: Duration = Duration::from_secs(30);

fn wait_until_ready(process: &Process, port: u16) {
    within(180, || super::contains(&process.log(), &format!("127.0.0.1:{port}\n")));
}

/// A test's own Apache Kafka, to be restarted.
pub struct ApacheKafka {
    process: Process,
    command: Command,
    pub port: u16,
    dir: TempDir,
}

impl ApacheKafka {
    pub fn start(port: u16, configure: impl FnOnce(&mut Command)) -> Self {
        let (dir, mut command) = (TempDir::new().unwrap(), Command::new(SCRIPT));
        configure(command.envs(SHORT_LIVED).env("KAFKA_PORT", port.to_string()).env("KAFKA_DIR", dir.path()));
        let kafka = Self { process: Process::start(&mut command, dir.path()), command, port, dir };
        wait_until_ready(&kafka.process, port);
        kafka
    }

    /// The script kills the broker outright.
    pub fn restart(&mut self) {
        self.process.stop(libc::SIGTERM);
        self.process = Process::start(&mut self.command, self.dir.path());
        wait_until_ready(&self.process, self.port);
    }
}

impl Drop for ApacheKafka {
    fn drop(&mut self) {
        self.process.stop(libc::SIGTERM);
    }
}

pub fn kafka_tool(name: &str, broker: &Broker, arguments: &[&str]) -> String {
    run(Command::new(SCRIPT).args(["tool", name, "--bootstrap-server", &broker.address]).args(arguments))
}

pub struct Broker {
    pub address: String,
    /// The client inside which the built-in broker lives.
    built_in: Option<BaseProducer>,
}

impl Broker {
    /// Apache Kafka in the full run, and otherwise the built-in broker.
    pub fn usual() -> Self {
        if std::env::var("TALLYD_TEST_BROKER").is_ok_and(|broker| broker == "apache") {
            Self::apache()
        } else {
            Self::built_in()
        }
    }

    pub fn built_in() -> Self {
        let host: BaseProducer = ClientConfig::new().set("test.mock.num.brokers", "1").create().unwrap();
        let address = host.client().mock_cluster().unwrap().bootstrap_servers();
        Self { address, built_in: Some(host) }
    }

    pub fn apache() -> Self {
        static SHARED: LazyLock<(u16, Mutex<Box<dyn Any + Send>>)> = LazyLock::new(|| {
            let port = free_port();
            if docker::is_wanted() {
                return (port, Mutex::new(Box::new(docker::kafka(port))));
            }
            let (dir, mut command) = (TempDir::new().unwrap().keep(), Command::new("sh"));
            command
                .args(Process::keeper(&dir, "TERM"))
                .arg(SCRIPT)
                .envs(SHORT_LIVED)
                .env("KAFKA_PORT", port.to_string());
            let process = Process::start(&mut command, &dir);
            wait_until_ready(&process, port);
            (port, Mutex::new(Box::new(process)))
        });
        Self::at(SHARED.0)
    }

    pub fn at(port: u16) -> Self {
        Self { address: format!("127.0.0.1:{port}"), built_in: None }
    }

    pub fn take_built_in_down(&self) {
        self.built_in.as_ref().unwrap().client().mock_cluster().unwrap().broker_down(1).unwrap();
    }

    pub fn delay_built_in(&self, millis: u64) {
        let cluster = self.built_in.as_ref().unwrap().client().mock_cluster().unwrap();
        cluster.broker_round_trip_time(1, Duration::from_millis(millis)).unwrap();
    }

    fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address).set("topic.metadata.refresh.interval.ms", "1000");
        config.set("reconnect.backoff.max.ms", "500");
        config
    }

    pub fn producer(&self, properties: &[(&str, &str)]) -> FutureProducer {
        let mut config = self.config();
        config.set("enable.idempotence", "true").set("compression.type", "lz4").set("message.max.bytes", "8000000");
        properties.iter().fold(&mut config, |config, (name, value)| config.set(*name, *value)).create().unwrap()
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }

    /// With four partitions each.
    pub fn create_topics(&self, names: &[String], settings: &[(&str, &str)]) {
        if let Some(host) = &self.built_in {
            return names
                .iter()
                .for_each(|name| host.client().mock_cluster().unwrap().create_topic(name, 4, 1).unwrap());
        }
        let topic = |name| {
            settings
                .iter()
                .fold(NewTopic::new(name, 4, TopicReplication::Fixed(1)), |topic, (key, value)| topic.set(key, value))
        };
        let (admin, topics): (_, Vec<_>) = (self.admin(), names.iter().map(|name| topic(name.as_str())).collect());
        let created = block_on(admin.create_topics(&topics, &AdminOptions::new())).unwrap();
        assert!(created.iter().all(Result::is_ok), "{created:?}");
        for name in names {
            eventually(|| admin.inner().fetch_watermarks(name, 3, TIMEOUT).map_err(|error| error.to_string()));
        }
    }

    pub fn partitions(&self, topic: &str) -> usize {
        let consumer: BaseConsumer = self.config().create().unwrap();
        consumer.fetch_metadata(Some(topic), TIMEOUT).unwrap().topics()[0].partitions().len()
    }

    pub fn add_partition(&self, topic: &str) {
        let more = NewPartitions::new(topic, self.partitions(topic) + 1);
        block_on(self.admin().create_partitions([&more], &AdminOptions::new())).unwrap().remove(0).unwrap();
    }

    pub fn delete_topic(&self, topic: &str) {
        block_on(self.admin().delete_topics(&[topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        eventually(|| same(self.partitions(topic), 0));
    }

    /// As retention does.
    pub fn delete_records(&self, topic: &str, partition: i32, before: i64) {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(topic, partition, Offset::Offset(before)).unwrap();
        block_on(self.admin().delete_records(&offsets, &AdminOptions::new())).unwrap();
    }

    pub fn read_all(&self, topic: &str) -> Vec<OwnedMessage> {
        let consumer: BaseConsumer =
            self.config().set("group.id", unique()).set("enable.partition.eof", "true").create().unwrap();
        let (mut offsets, mut open, mut records) = (TopicPartitionList::new(), self.partitions(topic), Vec::new());
        for partition in 0..open {
            offsets.add_partition_offset(topic, partition as i32, Offset::Beginning).unwrap();
        }
        consumer.assign(&offsets).unwrap();
        while open > 0 {
            match consumer.poll(TIMEOUT).expect("the topic is readable") {
                Err(KafkaError::PartitionEOF(_)) => open -= 1,
                record => records.push(record.unwrap().detach()),
            }
        }
        records
    }
}
