//! Drives the real binary against real servers. `scripts/test` runs it; the cases marked `ignore` need
//! what `scripts/test --full` provides.

mod api;
mod clock;
mod cluster;
mod commands;
mod declared;
mod declared_properties;
mod declared_replay;
mod declared_retention;
mod declared_routes;
mod declared_settings;
mod declared_windows;
mod declared_worker;
mod environments;
mod external;
mod faults;
mod files;
mod harness;
mod inputs;
mod kafka;
mod latency;
mod losses;
mod page;
mod properties;
mod ranking;
mod readers;
mod rebuild;
mod recipes;
mod replay;
mod retention;
mod services;
mod statistics;
mod tls;
mod upgrade;
mod worker;
