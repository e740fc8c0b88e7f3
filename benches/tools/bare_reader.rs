//! The limit for a consumer: one loop that reads each record and parses it into a typed struct.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Args;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde::Deserialize;
use serde_json::json;

use crate::events::Kind;
use crate::kafka::{PARTITIONS, PATIENCE, Topic};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    topic: Topic,
    #[arg(long)]
    kind: Kind,
    /// How many records the topic holds
    #[arg(long)]
    count: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(dead_code, reason = "parsing the fields is the work being measured")]
struct Timing<'a> {
    r#type: &'a str,
    service: Option<&'a str>,
    method: &'a str,
    route: &'a str,
    status: u16,
    duration_ms: f64,
    occurred_at: &'a str,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(dead_code, reason = "parsing the fields is the work being measured")]
struct Reservation<'a> {
    r#type: &'a str,
    reservation_id: u64,
    accommodation_id: u64,
    reserved_at: &'a str,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(dead_code, reason = "parsing the fields is the work being measured")]
struct Game<'a> {
    status: &'a str,
    player: &'a str,
    points: u32,
    played_at: &'a str,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(dead_code, reason = "parsing the fields is the work being measured")]
struct Visit<'a> {
    page: &'a str,
    viewer: &'a str,
    viewed_at: &'a str,
}

/// Fails unless `count` records arrive and parse.
pub fn run(options: &Options) -> Result<()> {
    let consumer: BaseConsumer = options
        .topic
        .client()
        .set("group.id", "bare")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        // At the default, a full prefetch queue stalls fetching for a second.
        .set("fetch.queue.backoff.ms", "10")
        .create()?;
    let mut partitions = TopicPartitionList::new();
    for partition in 0..PARTITIONS {
        partitions.add_partition_offset(&options.topic.name, partition as i32, Offset::Beginning)?;
    }
    consumer.assign(&partitions)?;

    // The driver leaves the first tenth of every other contender's drain untimed too.
    let untimed = options.count / 10;
    parse(&consumer, options.kind, untimed)?;
    let start = Instant::now();
    parse(&consumer, options.kind, options.count - untimed)?;
    let rate = (options.count - untimed) as f64 / start.elapsed().as_secs_f64();
    println!("{}", json!({ "rate": rate }));
    Ok(())
}

fn parse(consumer: &BaseConsumer, kind: Kind, count: u64) -> Result<()> {
    for _ in 0..count {
        let message = consumer.poll(PATIENCE).context("the topic ended early")??;
        // Checking UTF-8 once is faster than letting serde_json check each string.
        let text = std::str::from_utf8(message.payload().context("a record has no value")?)?;
        match kind {
            Kind::Timings => {
                black_box(serde_json::from_str::<Timing<'_>>(text)?);
            }
            Kind::Reservations => {
                black_box(serde_json::from_str::<Reservation<'_>>(text)?);
            }
            Kind::Games => {
                black_box(serde_json::from_str::<Game<'_>>(text)?);
            }
            Kind::Visits => {
                black_box(serde_json::from_str::<Visit<'_>>(text)?);
            }
        }
    }
    Ok(())
}
