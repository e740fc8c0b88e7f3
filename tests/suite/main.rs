//! Drives the real binary against real servers. `scripts/test` runs it; the cases marked `ignore` need
//! what `scripts/test --full` provides.

mod api;
mod clock;
mod cluster;
mod commands;
mod external;
mod faults;
mod files;
mod harness;
mod kafka;
mod latency;
mod page;
mod properties;
mod ranking;
mod readers;
mod rebuild;
mod recipes;
mod replay;
mod statistics;
mod tls;
mod worker;
