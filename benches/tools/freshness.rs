//! How long an event takes from its producer to Redis, at a steady rate.
//!
//! A checkpoint moves in the same script as the data, but a ranking's records wait in an inbox and a
//! journal before they reach its boards. So an event is stored once the checkpoint has passed its
//! offset and neither key exists. Later commits can keep the keys there, so a delay may be
//! overstated, never understated.
//! Events go round the partitions of an empty topic, which makes offsets known.

use std::collections::HashMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chrono::Utc;
use clap::Args;
use redis::Connection;
use serde::Deserialize;

use crate::delays;
use crate::events::{Generator, Shape};
use crate::kafka::{PARTITIONS, PATIENCE, Topic};
use crate::parts::Event;

const TICK: Duration = Duration::from_millis(1);

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    topic: Topic,
    #[command(flatten)]
    shape: Shape,
    /// A redis:// URL
    #[arg(long)]
    redis: String,
    /// The key of the projection's checkpoints
    #[arg(long)]
    checkpoints: String,
    /// The keys of the projection's queues, such as its inbox and its journal, separated by commas
    #[arg(long, required = true, value_delimiter = ',')]
    journal: Vec<String>,
    /// Events a second
    #[arg(long, default_value_t = 10_000)]
    rate: usize,
    /// How long to measure, after one second that is not measured
    #[arg(long)]
    seconds: usize,
}

#[derive(Deserialize)]
struct Checkpoint {
    next: usize,
}

/// Prints the truth, with `delays`.
pub fn run(options: &Options) -> Result<()> {
    let mut connection = redis::Client::open(options.redis.as_str())?.get_connection()?;
    let writer = options.topic.writer()?;
    let mut generator = Generator::new(options.shape);
    let epoch_ms = Utc::now().timestamp_millis();

    // One event for each partition shows when the worker has joined its group.
    for partition in 0..PARTITIONS {
        writer.send(None, generator.event_at(epoch_ms).value.as_bytes(), Some(partition))?;
    }
    let deadline = Instant::now() + PATIENCE;
    while stored(&mut connection, options)? != Some([1; PARTITIONS]) {
        ensure!(Instant::now() < deadline, "the worker did not store the first events");
        sleep(TICK);
    }

    let events: Vec<Event> = (0..options.rate * (1 + options.seconds))
        .map(|index| generator.event_at(epoch_ms + (index * 1_000 / options.rate) as i64))
        .collect();
    let start = Instant::now();
    // A delay counts from when the event was due, so a producer that falls behind hides nothing.
    let due = |index: usize| start + Duration::from_secs_f64(index as f64 / options.rate as f64);
    let deadline = due(events.len()) + PATIENCE;
    let mut sent = 0;
    let mut seen = [1; PARTITIONS];
    let mut waits = Vec::with_capacity(events.len());
    while seen.iter().sum::<usize>() < PARTITIONS + events.len() {
        while sent < events.len() && due(sent) <= Instant::now() {
            writer.send(None, events[sent].value.as_bytes(), Some(sent % PARTITIONS))?;
            sent += 1;
        }
        let next = stored(&mut connection, options)?.unwrap_or(seen);
        let now = Instant::now();
        for (partition, (from, to)) in seen.into_iter().zip(next).enumerate() {
            let indexes = (from..to).map(|offset| (offset - 1) * PARTITIONS + partition);
            waits.extend(indexes.filter(|&index| index >= options.rate).map(|index| now.duration_since(due(index))));
        }
        seen = next;
        ensure!(now < deadline, "the worker did not store every event");
        sleep(TICK);
    }

    let mut truth = generator.truth();
    truth["delays"] = delays::summary(waits)?;
    println!("{truth}");
    Ok(())
}

/// The next offset of each partition, unless records are still on their way to the boards.
fn stored(connection: &mut Connection, options: &Options) -> Result<Option<[usize; PARTITIONS]>> {
    let mut pipeline = redis::pipe();
    pipeline.cmd("HGETALL").arg(options.checkpoints.as_str());
    pipeline.cmd("EXISTS").arg(&options.journal);
    let (fields, waiting): (HashMap<String, String>, bool) = pipeline.query(connection)?;
    if waiting {
        return Ok(None);
    }
    let mut offsets = [0; PARTITIONS];
    for (partition, offset) in offsets.iter_mut().enumerate() {
        if let Some(text) = fields.get(&format!("{}:{partition}", options.topic.name)) {
            *offset = serde_json::from_str::<Checkpoint>(text)?.next;
        }
    }
    Ok(Some(offsets))
}
