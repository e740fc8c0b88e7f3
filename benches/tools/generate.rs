//! A backlog: events in time order, spread evenly over a span.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;

use crate::encodings::Encoding;
use crate::events::{Generator, Shape};
use crate::kafka::{PARTITIONS, Topic};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    shape: Shape,
    #[arg(long, default_value = "json")]
    encoding: Encoding,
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
    /// A file to write, with a record on each line; a binary one is in hexadecimal
    #[arg(long, conflicts_with = "topic")]
    file: Option<PathBuf>,
    #[arg(long)]
    brokers: Option<String>,
    /// An existing topic to append to
    #[arg(long)]
    topic: Option<String>,
}

/// Prints the truth, in which `events` counts records, with `stored`: how many records the file or the topic now holds.
pub fn run(options: &Options) -> Result<()> {
    let mut generator = Generator::new(options.shape);
    let wanted = options.first.unwrap_or(options.count);
    let span = i128::from(options.until - options.since);
    let time = |index: i64| options.since + (span * i128::from(index) / i128::from(options.count)) as i64;
    let in_a_record = options.encoding.events_in_a_record();
    let records = (0..wanted).step_by(in_a_record).map(|first| {
        let events = Vec::from_iter((first..wanted).take(in_a_record).map(|index| generator.event_at(time(index))));
        options.encoding.record(&events).map(|value| (events[0].key.clone(), value))
    });
    let count = (wanted as usize).div_ceil(in_a_record) as i64;

    let stored = match (&options.file, &options.brokers, &options.topic) {
        (Some(path), _, _) => {
            let mut file = BufWriter::with_capacity(1 << 20, File::create(path)?);
            for record in records {
                match record?.1 {
                    value if options.encoding == Encoding::Json => file.write_all(&value)?,
                    value => value.iter().try_for_each(|byte| write!(file, "{byte:02x}"))?,
                }
                writeln!(file)?;
            }
            file.flush()?;
            // Otherwise the kernel writes the file out while its reader is being timed.
            file.get_ref().sync_all()?;
            count
        }
        (None, Some(brokers), Some(name)) => {
            let topic = Topic { brokers: brokers.clone(), name: name.clone() };
            let writer = topic.writer()?;
            for (index, record) in records.enumerate() {
                let (key, value) = record?;
                writer.send(key.as_deref(), &value, key.is_none().then_some(index % PARTITIONS))?;
            }
            writer.finish()?
        }
        _ => bail!("give --file, or --brokers and --topic"),
    };

    let mut truth = generator.truth();
    truth["events"] = count.into();
    truth["stored"] = stored.into();
    println!("{truth}");
    Ok(())
}
