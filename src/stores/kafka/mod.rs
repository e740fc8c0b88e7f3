//! Kafka clients, and what the cluster says about its topics. A call blocks unless it is async.

mod ffi;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

pub use ffi::headers;
use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigResource, NewTopic, OwnedResourceSpecifier, ResourceSpecifier, TopicReplication,
};
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Message};
use rdkafka::producer::FutureProducer;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use super::{StoreError, StoreResult};
use crate::calendar::Moment;
use crate::config::{Config, KafkaSettings, UsageError, property_name};
use crate::decode::Metadata;
use crate::util::lock;

pub const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    pub topic: String,
    pub number: i32,
}

impl Partition {
    /// The reverse of `to_string`.
    pub fn parse(text: &str) -> Option<Self> {
        let (topic, number) = text.rsplit_once(':')?;
        Some(Self { topic: topic.into(), number: number.parse().ok()? })
    }
}

impl std::fmt::Display for Partition {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}:{}", self.topic, self.number)
    }
}

#[derive(Clone, PartialEq)]
pub struct Topic {
    pub id: Option<String>,
    pub partitions: i32,
}

/// The topics that exist, by name.
pub type Topics = BTreeMap<String, Topic>;

pub fn partitions_of(topics: &Topics) -> Vec<Partition> {
    let each = |(name, topic): (&String, &Topic)| {
        let name = name.clone();
        (0..topic.partitions).map(move |number| Partition { topic: name.clone(), number })
    };
    topics.iter().flat_map(each).collect()
}

pub fn offset_list<'a>(offsets: impl IntoIterator<Item = (&'a Partition, Offset)>) -> StoreResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(&partition.topic, partition.number, offset)?;
    }
    Ok(list)
}

/// For a client that is made after the settings were found good.
impl From<UsageError> for StoreError {
    fn from(error: UsageError) -> Self {
        Self::Transient(error.0)
    }
}

impl From<KafkaError> for StoreError {
    fn from(error: KafkaError) -> Self {
        failure(error.rdkafka_error_code(), format!("Kafka: {error}"))
    }
}

/// Tells a refusal by the broker's ACLs from all other failures.
pub fn failure(code: Option<RDKafkaErrorCode>, cause: String) -> StoreError {
    use RDKafkaErrorCode::{ClusterAuthorizationFailed, GroupAuthorizationFailed, TopicAuthorizationFailed};
    match code {
        Some(TopicAuthorizationFailed | GroupAuthorizationFailed | ClusterAuthorizationFailed) => {
            StoreError::Forbidden(cause)
        }
        _ => StoreError::Transient(cause),
    }
}

/// Keeps librdkafka quiet, but remembers why a connection failed: a request reports only a timeout.
#[derive(Clone, Default)]
pub struct Context(Arc<Mutex<Option<(Instant, String)>>>);

impl ClientContext for Context {
    fn log(&self, _level: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if !matches!(
            error.rdkafka_error_code(),
            Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF)
        ) {
            *lock(&self.0) = Some((Instant::now(), reason.to_owned()));
        }
    }
}

impl ConsumerContext for Context {}

#[derive(Clone)]
pub struct Kafka {
    settings: KafkaSettings,
    namespace: String,
    /// Has no fetches, behind which its requests would wait.
    inspector: Arc<BaseConsumer<Context>>,
    /// The same, for what open transactions hold back. It is made when it is first needed.
    uncommitted: Arc<OnceLock<Result<BaseConsumer<Context>, UsageError>>>,
    /// The one that answered last. librdkafka would ask the controller, which the built-in broker lacks.
    broker: Arc<Mutex<Option<i32>>>,
}

/// The user's properties override `defaults`; the settings refuse those that tallyd depends on.
fn client<X: ClientContext, C: FromClientConfigAndContext<X>>(
    settings: &KafkaSettings,
    defaults: &[(&str, &str)],
    context: X,
) -> Result<C, UsageError> {
    let mut config = ClientConfig::new();
    let shared = [
        ("bootstrap.servers", settings.brokers.as_str()),
        ("client.id", "tallyd"),
        ("reconnect.backoff.max.ms", "1000"),
        ("topic.metadata.refresh.interval.ms", "3000"),
        ("socket.keepalive.enable", "true"),
        ("socket.nagle.disable", "true"),
    ];
    let given = settings.properties.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    for (name, value) in shared.iter().chain(defaults).copied().chain(given) {
        config.set(property_name(name), value);
    }
    config.create_with_context(context).map_err(|error| match error {
        // The error's own message ends with the value, which may be a password.
        KafkaError::ClientConfig(_, cause, name, _) => UsageError(format!("kafka.properties: {name}: {cause}")),
        error => UsageError(format!("kafka.properties: {error}")),
    })
}

impl Kafka {
    pub fn new(config: &Config) -> Result<Self, UsageError> {
        let inspector = Arc::new(client(&config.kafka, &[], Context::default())?);
        Ok(Self {
            settings: config.kafka.clone(),
            namespace: config.namespace.clone(),
            inspector,
            uncommitted: Arc::default(),
            broker: Arc::default(),
        })
    }

    pub fn dead_letter_topic(&self) -> &str {
        &self.settings.dead_letter_topic
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Runs one of these blocking calls from async code.
    pub async fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Self) -> StoreResult<T> + Send + 'static,
    ) -> StoreResult<T> {
        let kafka = self.clone();
        let answer = tokio::task::spawn_blocking(move || call(&kafka)).await;
        answer.unwrap_or_else(|error| Err(StoreError::Transient(error.to_string())))
    }

    pub fn group(&self, name: &str) -> String {
        format!("{}.{name}", self.namespace)
    }

    /// Joins the group, to be told which partitions are this worker's.
    pub fn member<X: ConsumerContext>(&self, name: &str, context: X) -> Result<BaseConsumer<X>, UsageError> {
        let group = self.group(name);
        let mut defaults = vec![("group.id", group.as_str()), ("enable.auto.commit", "false")];
        // Under the newer protocol these are the broker's to set, and librdkafka refuses them.
        if self.settings.properties.get("group.protocol").is_none_or(|protocol| protocol == "classic") {
            defaults.extend([
                ("session.timeout.ms", "10000"),
                ("heartbeat.interval.ms", "1000"),
                ("partition.assignment.strategy", "roundrobin"),
            ]);
        }
        client(&self.settings, &defaults, context)
    }

    /// Reads what it is assigned. It names the group, as librdkafka requires, but never joins it.
    pub fn reader(&self, name: &str) -> Result<BaseConsumer<Context>, UsageError> {
        let group = self.group(name);
        let defaults = [
            ("group.id", group.as_str()),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "error"),
            ("enable.partition.eof", "true"),
            ("isolation.level", "read_committed"),
            // The default of a second starves a reader that empties its queue in milliseconds.
            ("fetch.queue.backoff.ms", "5"),
            ("fetch.wait.max.ms", "100"),
            // These bound the memory of a drain; a larger record still comes, alone.
            ("queued.min.messages", "10000"),
            ("queued.max.messages.kbytes", "8192"),
            ("max.partition.fetch.bytes", "262144"),
        ];
        client(&self.settings, &defaults, Context::default())
    }

    pub fn producer(&self, defaults: &[(&str, &str)]) -> Result<FutureProducer<Context>, UsageError> {
        // How large is too large is the broker's to say.
        let shared = [("acks", "all"), ("message.max.bytes", "16777216"), ("batch.size", "500000")];
        client(&self.settings, &[&shared, defaults].concat(), Context::default())
    }

    /// By topic; without those whose settings cannot be read.
    pub async fn topic_settings(
        &self,
        names: &[String],
    ) -> Result<BTreeMap<String, BTreeMap<String, String>>, UsageError> {
        let resources = Vec::from_iter(names.iter().map(|name| ResourceSpecifier::Topic(name)));
        let described =
            self.admin()?.describe_configs(&resources, &AdminOptions::new().request_timeout(Some(TIMEOUT))).await;
        let of_topic = |config: ConfigResource| match config.specifier {
            OwnedResourceSpecifier::Topic(name) => {
                Some((name, config.entries.into_iter().filter_map(|it| Some((it.name, it.value?))).collect()))
            }
            _ => None,
        };
        Ok(described.into_iter().flatten().flatten().filter_map(of_topic).collect())
    }

    fn admin(&self) -> Result<AdminClient<Context>, UsageError> {
        client(&self.settings, &[], Context::default())
    }

    /// Adds the latest reason for which a connection failed.
    fn explain(&self, code: Option<RDKafkaErrorCode>, error: impl std::fmt::Display) -> StoreError {
        // A poll that only met log lines looks like one that met nothing, so it is given some time.
        while self.inspector.poll(Duration::from_millis(50)).is_some() {}
        let recent = lock(&self.inspector.context().0).clone().filter(|(at, _)| at.elapsed().as_secs() < 40);
        failure(
            code,
            match recent {
                Some((_, reason)) => format!("Kafka: {error} ({reason})"),
                None => format!("Kafka: {error}"),
            },
        )
    }

    pub fn topics(&self, names: &[String]) -> StoreResult<Topics> {
        while self.inspector.poll(Duration::ZERO).is_some() {}
        if names.is_empty() {
            return Ok(Topics::new());
        }
        let known = *lock(&self.broker);
        let broker = known.map_or_else(|| self.any_broker(), Ok)?;
        let topics = ffi::describe_topics(self.inspector.client(), broker, names, TIMEOUT);
        *lock(&self.broker) = topics.is_ok().then_some(broker);
        topics.map_err(|error| self.explain(Some(error.code), error.cause))
    }

    /// The id of one that is up. Asking for it names no topic, so it takes no right to any.
    pub fn any_broker(&self) -> StoreResult<i32> {
        let brokers =
            ffi::brokers(self.inspector.client(), TIMEOUT).ok_or_else(|| self.explain(None, "no broker answered"))?;
        fastrand::choice(brokers).ok_or_else(|| self.explain(None, "no broker is up"))
    }

    /// Each partition's first offset and its end.
    pub fn bounds(&self, partitions: &[Partition]) -> StoreResult<Vec<(i64, i64)>> {
        let firsts = self.offsets(partitions, Offset::Beginning)?;
        Ok(firsts.into_iter().zip(self.offsets(partitions, Offset::End)?).collect())
    }

    /// Each partition's `Offset::Beginning` or `Offset::End`, which stops at open transactions.
    pub fn offsets(&self, partitions: &[Partition], which: Offset) -> StoreResult<Vec<i64>> {
        self.offsets_as_seen_by(&self.inspector, partitions, which)
    }

    /// Each partition's end, past open transactions.
    pub fn written_ends(&self, partitions: &[Partition]) -> StoreResult<Vec<i64>> {
        let make = || client(&self.settings, &[("isolation.level", "read_uncommitted")], Context::default());
        let inspector = self.uncommitted.get_or_init(make).as_ref().map_err(|error| UsageError(error.0.clone()))?;
        while inspector.poll(Duration::ZERO).is_some() {}
        self.offsets_as_seen_by(inspector, partitions, Offset::End)
    }

    fn offsets_as_seen_by(
        &self,
        inspector: &BaseConsumer<Context>,
        partitions: &[Partition],
        which: Offset,
    ) -> StoreResult<Vec<i64>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let wanted = offset_list(partitions.iter().map(|partition| (partition, which)))?;
        let found = inspector
            .offsets_for_times(wanted, TIMEOUT)
            .map_err(|error| self.explain(error.rdkafka_error_code(), error))?;
        let offset = |partition: &Partition| match found
            .find_partition(&partition.topic, partition.number)
            .map(|found| (found.error(), found.offset()))
        {
            Some((Ok(()), Offset::Offset(offset))) => Ok(offset),
            Some((Err(error), _)) => {
                Err(self.explain(error.rdkafka_error_code(), format_args!("{partition}:  {error}")))
            }
            _ => Err(self.explain(None, format_args!("{partition} has no leader"))),
        };
        partitions.iter().map(offset).collect()
    }

    /// Creates the dead-letter topic, with the broker's defaults, if it is missing.
    pub fn ensure_dead_letter_topic(&self, runtime: &tokio::runtime::Handle) -> StoreResult<()> {
        let name = &self.settings.dead_letter_topic;
        if !self.topics(std::slice::from_ref(name))?.is_empty() {
            return Ok(());
        }
        let admin = self.admin().map_err(|error| StoreError::Fatal(error.0))?;
        let topic = NewTopic::new(name, -1, TopicReplication::Fixed(-1));
        let created =
            runtime.block_on(admin.create_topics([&topic], &AdminOptions::new().request_timeout(Some(TIMEOUT))));
        match created?.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => {
                Err(StoreError::Transient(format!("the dead-letter topic {name} cannot be created: {code}")))
            }
            _ => Ok(()),
        }
    }
}

impl Metadata for BorrowedMessage<'_> {
    fn header(&self, name: &str) -> Option<&[u8]> {
        ffi::last_header(self, name)
    }

    fn record_key(&self) -> Option<&[u8]> {
        self.key()
    }

    fn record_time(&self) -> Option<Moment> {
        // Producers set what they like; stored with a checkpoint, it has to read back the same.
        self.timestamp().to_millis().map(|millis| Moment::from_millis(millis).clamp(Moment(0), Moment::LATEST))
    }
}
