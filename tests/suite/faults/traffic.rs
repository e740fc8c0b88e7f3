//! The continuous traffic of a round, and all that it has sent.

use std::sync::Mutex;

use fastrand::Rng;
use rdkafka::producer::{FutureProducer, FutureRecord};

use crate::harness::events::*;
use crate::harness::*;

pub struct Traffic {
    pub model: Model,
    /// The events of the reservations topic, to be replayed.
    pub reservations: Vec<Value>,
    /// The records of the topic `orders`, which go to any partition.
    pub orders: Vec<Value>,
    /// The orders with lines, in the order in which they were sent. One id always goes to one partition.
    pub carts: Vec<Value>,
    /// The change data, sent as the carts are.
    pub rows: Vec<Value>,
    rng: Rng,
    pub sent: u64,
}

impl Traffic {
    pub fn new(seed: u64) -> Self {
        Self {
            model: Model::default(),
            reservations: Vec::new(),
            orders: Vec::new(),
            carts: Vec::new(),
            rows: Vec::new(),
            rng: Rng::with_seed(seed),
            sent: 0,
        }
    }
}

/// Holds the lock until the broker has every record, so whoever takes it sees a model of all that was sent.
pub fn send(stack: &Stack, producer: &FutureProducer, traffic: &Mutex<Traffic>, count: u64, scale: u64) {
    let traffic = &mut *traffic.lock().unwrap();
    let mut records: Vec<(String, String)> = Vec::new();
    let mut carts = Vec::new();
    let mut rows = Vec::new();
    for at in 0..count {
        if at % 12 == 1 {
            carts.push(random_cart(&mut traffic.rng, scale / 12, *NOW));
            continue;
        }
        if at % 12 == 7 {
            rows.push(random_row(&mut traffic.rng, scale / 12, *NOW));
            continue;
        }
        if at % 6 == 0 {
            let order = random_order(&mut traffic.rng, scale / 2, *NOW);
            records.push((stack.topic("orders"), order.to_string()));
            traffic.orders.push(order);
            continue;
        }
        let event = random_event(&mut traffic.rng, scale);
        traffic.model.add(&event);
        records.push((stack.topic_of(&event), event.to_string()));
        if event.get("reservationId").is_some() {
            traffic.reservations.push(event);
        }
    }
    Stack::deliver(producer, records.iter().map(|(topic, value)| FutureRecord::to(topic).payload(value.as_bytes())));
    stack.produce_rows(producer, "carts", &carts);
    stack.produce_rows(producer, "rows", &rows);
    traffic.carts.extend(carts);
    traffic.rows.extend(rows);
    traffic.sent += count;
}

pub fn order_rankings() -> Value {
    let mut rankings = every_mode(&["day", "week", "24h"]);
    rankings["versioned"]["periods"] = json!(["day", "all", "7d"]);
    rankings["cheapest"] = with(rankings["once"].clone(), json!({ "score": "min", "periods": ["day", "24h"] }));
    rankings["buyers"] = with(
        rankings["distinct"].clone(),
        json!({ "id": "/line", "version": "/revision", "retract": { "/status": "REFUNDED" }, "periods": ["day", "7d"] }),
    );
    rankings
}
