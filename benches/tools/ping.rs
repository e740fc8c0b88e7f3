//! What another client of the same Redis feels.

use std::io;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;

use crate::delays;

const INTERVAL: Duration = Duration::from_millis(1);

#[derive(Args)]
pub struct Options {
    /// A redis:// URL
    #[arg(long)]
    redis: String,
}

pub fn run(options: &Options) -> Result<()> {
    let mut connection = redis::Client::open(options.redis.as_str())?.get_connection()?;
    let input = thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    let mut waits = Vec::new();
    loop {
        let start = Instant::now();
        redis::cmd("PING").exec(&mut connection)?;
        // A stall also holds up the pings that were due meanwhile. Without them it would count as
        // one sample among the many quick ones, and the percentiles would hide it.
        waits.extend(std::iter::successors(Some(start.elapsed()), |wait| wait.checked_sub(INTERVAL)));
        if input.is_finished() {
            break;
        }
        thread::sleep(INTERVAL);
    }
    println!("{}", delays::summary(waits)?);
    Ok(())
}
