//! Response times: mergeable histograms by service, route and five minutes, and a day's latest raw samples.

mod batch;
mod changes;
mod chunk;
mod compaction;
mod days;
mod event;
mod figures;
mod format_1;
mod gauges;
mod histogram;
mod keys;
mod objective;
mod objectives;
mod period_data;
mod reader;
mod routes;
mod rules;
mod selection;
mod settings;
mod templates;
mod totals;
mod writer;

use std::sync::Arc;

use self::period_data::Days;
use self::reader::Reader;
use self::settings::LatencySettings;
use super::{Context, Feature};
use crate::calendar::Unit;
use crate::config::{Settings, UsageError};
use crate::pipeline::periods::{PeriodStore, Retention};
use crate::pipeline::{Pipeline, Store};
use crate::stores::redis::Keyspace;

/// Of its settings, its projection and its keys' hash tag.
const NAME: &str = "latency";

/// The format of its keyspace.
const FORMAT: u32 = 3;

pub fn feature(settings: &mut Settings, context: &Context) -> Result<Feature, UsageError> {
    let settings = LatencySettings::take(settings)?;
    let calendar = &context.calendar;
    let mut retention = Retention::of([Unit::Day], settings.retention_days);
    retention.raise(Unit::Hour, settings.detail_days.min(settings.retention_days));
    let keyspace = Keyspace::for_writing(&context.config, NAME, FORMAT)?;
    let store = PeriodStore::new(NAME, keyspace, calendar, retention.clone(), Arc::new(Days(settings.clone())));
    let shared_settings = [
        "topics",
        "otlp_topics",
        "max_samples",
        "max_routes",
        "include_prefixes",
        "exclude_substrings",
        "routes",
        "max_services",
        "dedupe_window",
        "objectives",
    ];
    let topics = [&settings.topics[..], &settings.otlp_topics].concat();
    let pipeline = Pipeline::new(NAME, &topics, event::schema(), (&[NAME], &shared_settings), Store::Periods(store));
    let reading = Keyspace::for_reading(&context.config, NAME, FORMAT)?;
    let reader = Reader::new(reading, context.liveness(&pipeline), calendar, retention, &settings);
    // A second lane doubles the decoding, which is most of the work.
    Ok(Feature {
        pipelines: vec![Pipeline { lanes: 2, ..pipeline }],
        routes: routes::routes(&reader),
        mappings: settings.otlp_topics.iter().map(|topic| (topic.clone(), event::span_mapping())).collect(),
        ..Feature::default()
    })
}
