//! tallyd turns domain events on Kafka into exact rankings, response times and form statistics.
//!
//! Its stable interface is the commands, settings, events, routes and published keys. This library
//! is there for the binary and the tests, and promises nothing.
//!
//! A module imports only from the rows below its own, and no feature imports another.
//!
//! | modules | job |
//! |---|---|
//! | `cli` | one file for each command |
//! | `drivers`, `server` | move records through any pipeline: worker, replay, rebuild; serve any route |
//! | `status` | the state of the pipelines and the stores |
//! | `app` | the list of features, built from the settings |
//! | `features` | one folder each: settings, events, rules, writer, reader, routes |
//! | `reader` | the one reader of rankings, which joins boards with catalogs |
//! | `boards` | the ranking engine |
//! | `pipeline`, `web` | what features share: fold and commit, retention, staging, eviction; answers and routes |
//! | `sources` | records in Kafka and in files |
//! | `stores` | connections to Kafka, Redis, SQL and a schema registry; checkpoints |
//! | `decode` | from bytes to fields, with a folder for each step: formats, envelopes, sources, values |
//! | `cache`, `calendar`, `config`, `metrics`, `terminal`, `util` | a cache; periods; shared settings; counters; safe text; small helpers |
#![deny(unsafe_code)]

mod app;
mod boards;
mod cache;
mod calendar;
mod cli;
mod config;
mod decode;
mod drivers;
mod features;
mod metrics;
mod pipeline;
mod reader;
mod server;
mod sources;
mod status;
mod stores;
mod terminal;
mod util;
mod web;

pub use cli::main;
#[doc(hidden)]
pub use cli::testing;
