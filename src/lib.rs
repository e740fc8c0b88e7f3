//! tallyd turns domain events on Kafka into exact rankings, response times and form statistics.
//!
//! Its stable interface is the commands, settings, events, routes and published keys. This library
//! is there for the binary and the tests, and promises nothing.
//!
//! Modules import only from the rows below their own, and features not from each other.
//!
//! | modules | job |
//! |---|---|
//! | `cli` | one file for each command |
//! | `worker`, `replay`, `api`, `status` | drivers: Kafka, files and rebuilds, HTTP, the pipeline's state |
//! | `app`, `files` | the features put together from the settings; file formats |
//! | `ranking`, `latency`, `statistics` | each feature's rules, Lua, SQL and routes |
//! | `projection`, `http` | what features share: fold and commit, eviction, staging; answers |
//! | `stores` | Kafka, Redis and SQL connections; checkpoints |
//! | `metrics`, `event` | counters; event types and decoding |
//! | `config`, `calendar`, `terminal` | settings; days and weeks; safe text |
#![deny(unsafe_code)]

mod app;
mod calendar;
mod cli;
mod config;
mod decode;
mod drivers;
mod features;
mod metrics;
mod pipeline;
mod server;
mod sources;
mod status;
mod stores;
mod terminal;
mod web;

pub use cli::main;
#[doc(hidden)]
pub use cli::testing;
