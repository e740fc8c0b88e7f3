//! A backlog: events in time order, spread evenly over a span.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;

use crate::events::{Generator, Shape};
use crate::kafka::{PARTITIONS, Topic};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    shape: Shape,
    /// How many events the span holds
    #[arg(long)]
    count: i64,
    /// Stop after this many, which gives a prefix of the same events
    #[arg(long)]
    first: Option<i64>,
    /// The start of the span, in epoch milliseconds
    #[arg(long)]
    since: i64,
    /// Its end
    #[arg(long)]
    until: i64,
    /// A JSON Lines file to write
    #[arg(long, conflicts_with = "topic")]
    file: Option<PathBuf>,
    #[arg(long)]
    brokers: Option<String>,
    /// An existing topic to append to
    #[arg(long)]
    topic: Option<String>,
}

/// Prints the truth, with `stored`: how many records the file or the topic now holds.
pub fn run(options: &Options) -> Result<()> {
    let mut generator = Generator::new(options.shape);
    let wanted = options.first.unwrap_or(options.count);
    let span = i128::from(options.until - options.since);
    let time = |index: i64| options.since + (span * i128::from(index) / i128::from(options.count)) as i64;
    let events = (0..wanted).map(|index| generator.event_at(time(index)));

    let stored = match (&options.file, &options.brokers, &options.topic) {
        (Some(path), _, _) => {
            let mut file = BufWriter::with_capacity(1 << 20, File::create(path)?);
            for event in events {
                writeln!(file, "{}", event.value)?;
            }
            file.flush()?;
            // Otherwise the kernel writes the file out while its reader is being timed.
            file.get_ref().sync_all()?;
            wanted
        }
        (None, Some(brokers), Some(name)) => {
            let topic = Topic { brokers: brokers.clone(), name: name.clone() };
            let writer = topic.writer()?;
            for (index, event) in events.enumerate() {
                writer.send(&event, event.key.is_none().then_some(index % PARTITIONS))?;
            }
            writer.finish()?
        }
        _ => bail!("give --file, or --brokers and --topic"),
    };

    let mut truth = generator.truth();
    truth["stored"] = stored.into();
    println!("{truth}");
    Ok(())
}
