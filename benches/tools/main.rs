//! The parts of the benchmark that must be fast: the generator, the bare limits and the probes.
//! `benches/driver` runs them. Each prints its result as one line on standard output.

mod bare_reader;
mod bare_server;
mod delays;
mod encodings;
mod events;
mod freshness;
mod games;
mod generate;
mod kafka;
mod parts;
mod ping;
mod visits;

use clap::Parser;

#[derive(Parser)]
enum Tool {
    /// Creates a topic
    Create(kafka::Topic),
    /// Writes seeded events to a file or a topic, and prints their true counts
    Generate(generate::Options),
    /// Reads and parses a topic, and does nothing else
    Read(bare_reader::Options),
    /// Serves constant bytes
    Serve(bare_server::Options),
    /// Times events from the producer until tallyd has stored them
    Freshness(freshness::Options),
    /// Times Redis's PING until standard input closes
    Ping(ping::Options),
}

fn main() -> anyhow::Result<()> {
    match Tool::parse() {
        Tool::Create(topic) => topic.create(),
        Tool::Generate(options) => generate::run(&options),
        Tool::Read(options) => bare_reader::run(&options),
        Tool::Serve(options) => bare_server::run(&options),
        Tool::Freshness(options) => freshness::run(&options),
        Tool::Ping(options) => ping::run(&options),
    }
}
