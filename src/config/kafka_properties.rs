//! librdkafka has two names for some properties, and which of them it heeds is left to chance.

use std::collections::BTreeMap;

const ALIASES: [(&str, &str); 11] = [
    ("metadata.broker.list", "bootstrap.servers"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"),
    ("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("message.send.max.retries", "retries"),
    ("compression.codec", "compression.type"),
    ("request.required.acks", "acks"),
    ("delivery.timeout.ms", "message.timeout.ms"),
];

/// Checkpoints decide where reading starts; these would take that from them, or let a dead letter go
/// unacknowledged.
const RESERVED: [&str; 8] = [
    "group.id",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "auto.offset.reset",
    "enable.partition.eof",
    "isolation.level",
    "acks",
    "transactional.id",
];

/// One name for all spellings of a property. A topic's may also start with `topic.`.
pub fn property_name(name: &str) -> &str {
    let is_global = |rest: &str| rest.starts_with("metadata.") || rest == "blacklist";
    let name = name.strip_prefix("topic.").filter(|rest| !is_global(rest)).unwrap_or(name);
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, usual)| usual)
}

pub fn check(properties: &BTreeMap<String, String>) -> Result<(), String> {
    let mut known: BTreeMap<&str, (&String, &String)> = BTreeMap::new();
    for (name, value) in properties {
        if RESERVED.contains(&property_name(name)) {
            return Err(format!("{name} is set by tallyd, whose counts depend on it; remove it"));
        }
        if let Some((other, _)) = known.insert(property_name(name), (name, value)).filter(|(_, other)| *other != value)
        {
            return Err(format!("{other} and {name} are one property, and have different values; remove one"));
        }
    }
    Ok(())
}
