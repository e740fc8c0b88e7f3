//! Prometheus metrics. Label values come from code or settings, never from events or requests.

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::{HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder};

pub const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics::new().expect("the metrics' names are valid"));

pub struct Metrics {
    registry: Registry,
    pub records: IntCounterVec,
    pub gaps: IntCounterVec,
    pub skipped_records: IntCounterVec,
    pub store_losses: IntCounterVec,
    pub settings_differ: IntGaugeVec,
    pub conflicts: IntGaugeVec,
    pub lag: IntGaugeVec,
    pub delay: IntGaugeVec,
    pub stopped: IntGaugeVec,
    pub problems: IntGaugeVec,
    pub commit_seconds: HistogramVec,
    pub cache_requests: IntCounterVec,
    pub queries: IntCounterVec,
    pub fallbacks: IntCounterVec,
    pub store_up: IntGaugeVec,
    pub http_seconds: HistogramVec,
    pub http_refused: IntCounter,
    pub ids_forgotten: IntCounter,
}

/// The upper bounds of the buckets of every histogram.
const BUCKET_SECONDS: [f64; 13] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0];

fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<C>,
) -> prometheus::Result<C> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

impl Metrics {
    fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("tallyd".into()), None)?;
        let counter =
            |name, help, labels: &[&str]| register(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let gauge = |name, help, labels: &[&str]| register(&registry, IntGaugeVec::new(Opts::new(name, help), labels));
        let histogram = |name, help, labels: &[&str]| {
            let options = HistogramOpts::new(name, help).buckets(BUCKET_SECONDS.to_vec());
            register(&registry, HistogramVec::new(options, labels))
        };

        Ok(Self {
            records: counter("records_total", "Committed records, by how they ended", &["projection", "outcome"])?,
            gaps: counter("gaps_total", "Times that Kafka no longer held what was to be read", &["projection"])?,
            skipped_records: counter("skipped_records_total", "Records passed over after a gap", &["projection"])?,
            store_losses: counter("store_losses_total", "Times that a store lost its checkpoints", &["projection"])?,
            settings_differ: gauge("settings_differ", "1 while workers' settings differ in meaning", &["projection"])?,
            conflicts: gauge("conflicts", "Ids whose records contradict each other", &["projection"])?,
            lag: gauge("partition_lag", "Offsets not yet counted", &["projection", "topic", "partition"])?,
            delay: gauge(
                "partition_delay_seconds",
                "For how long a record has waited",
                &["projection", "topic", "partition"],
            )?,
            problems: gauge("projection_problem", "1 while a projection is in that state", &["projection", "state"])?,
            stopped: gauge(
                "projection_stopped",
                "1 while a projection or one of its partitions waits",
                &["projection"],
            )?,
            commit_seconds: histogram("commit_duration_seconds", "Time to commit a batch", &["projection"])?,
            cache_requests: counter(
                "cache_requests_total",
                "Reads, by whether they were computed",
                &["cache", "result"],
            )?,
            queries: counter("database_queries_total", "Queries run for answers", &["query"])?,
            fallbacks: counter("fallback_answers_total", "Answers given without Redis", &["feature"])?,
            store_up: gauge("store_up", "1 if the last probe of a store succeeded", &["store"])?,
            http_seconds: histogram("http_request_duration_seconds", "Time to answer", &["route", "status"])?,
            http_refused: register(&registry, IntCounter::new("http_refused_total", "Requests and connections shed"))?,
            ids_forgotten: register(
                &registry,
                IntCounter::new("ids_forgotten_total", "Times that timings' ids were dropped early"),
            )?,
            registry,
        })
    }

    /// Starts a projection's series at 0, so that their first increase is visible.
    pub fn add_projection(&self, name: &str) {
        for outcome in ["applied", "ignored", "expired", "rejected"] {
            self.records.with_label_values(&[name, outcome]);
        }
        for counter in [&self.gaps, &self.skipped_records, &self.store_losses] {
            counter.with_label_values(&[name]);
        }
        self.stopped.with_label_values(&[name]);
        self.settings_differ.with_label_values(&[name]);
        self.commit_seconds.with_label_values(&[name]);
    }

    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}
