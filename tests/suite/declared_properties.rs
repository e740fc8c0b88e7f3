//! A ranking of each mode against the model.

use fastrand::Rng;

use crate::harness::events::*;
use crate::harness::*;

const EVERY_PERIOD: [&str; 8] = ["day", "hour", "week", "month", "year", "all", "24h", "7d"];

/// Half of the records twice, in any order. The model gets the repeats too, since a plain ranking counts them.
fn shuffled_with_repeats(mut records: Vec<Value>, rng: &mut Rng) -> Vec<Value> {
    let repeats: Vec<Value> = records.iter().filter(|_| rng.bool()).cloned().collect();
    records.extend(repeats);
    rng.shuffle(&mut records);
    records
}

/// Each file is committed as a batch of its own. The windows are read half way, so that the rest of the
/// records has to change them.
fn any_order_repetition_and_batching_gives_the_model_s_answers(periods: &[&str], seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let mut rng = Rng::with_seed(seed);
        let records = shuffled_with_repeats(orders(seed / 2, 700, *NOW), &mut rng);
        let stack = Stack::ranking_files(every_mode(periods));
        let _api = stack.start("serve");
        for mut rest in records.chunks(records.len().div_ceil(2)) {
            let mut command =
                "replay --json --add --ranking distinct --ranking once --ranking plain --ranking versioned".to_owned();
            while !rest.is_empty() {
                let batch = rest.split_off(..(1usize << rng.u8(..8)).min(rest.len())).unwrap();
                command += &format!(" {}", stack.write_records(batch));
            }
            stack.cli(&command).rejects_nothing();
            for name in ["distinct", "once", "plain", "versioned"] {
                stack.api.until(&format!("rankings/{name}?period={}", periods[periods.len() - 1]), "/state", "ok");
            }
        }
        let model = RankingModel::of(&stack.settings["rankings"], &records);
        try_within(20, || model.verify(stack.api)).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
}

#[test]
fn with_every_period() {
    any_order_repetition_and_batching_gives_the_model_s_answers(&EVERY_PERIOD, 0..3);
}

#[test]
fn with_periods_that_expire() {
    any_order_repetition_and_batching_gives_the_model_s_answers(&["day", "week", "48h"], 4..7);
}

#[test]
fn with_nothing_but_a_window() {
    any_order_repetition_and_batching_gives_the_model_s_answers(&["14d"], 8..10);
}

#[test]
fn through_kafka_and_again_after_redis_is_emptied() {
    let stack = Stack::ranking_orders(every_mode(&EVERY_PERIOD));
    let records = shuffled_with_repeats(orders(20, 1000, *NOW), &mut Rng::with_seed(20));
    stack.send_orders(&records[..500]);
    let (_tallyd, _worker, producer) = (stack.start("run"), stack.spawn("worker"), stack.broker.producer(&[]));
    stack.rankings_settle(&records[..500]);
    records[500..].chunks(50).for_each(|part| stack.send_orders_with(&producer, part));
    stack.rankings_settle(&records);
    stack.redis.run(&["FLUSHALL"]);
    pause(600);
    stack.rankings_settle(&records);
}

#[test]
fn orders_with_lines_and_changing_rows_through_kafka_and_again_in_a_rebuild() {
    let mut stack = Stack::ranking_orders(json!({}));
    let rows_topic = stack.topic("rows");
    stack.broker.create_topics(std::slice::from_ref(&rows_topic), &[]);
    let cart_rankings = cart_rankings(&stack.topic("orders"));
    let row_rankings = row_rankings(&rows_topic);
    stack.configure(json!({
        "rankings": with(cart_rankings.clone(), row_rankings.clone()),
        "mappings": { &rows_topic: { "envelope": "upsert" } },
    }));

    let mut rng = Rng::with_seed(21);
    let carts = Vec::from_iter((0..600).map(|_| random_cart(&mut rng, 600, *NOW)));
    let rows = Vec::from_iter((0..600).map(|_| random_row(&mut rng, 600, *NOW)));
    let agrees_after = |count: usize| {
        let carts = RankingModel::of(&cart_rankings, &carts[..count]);
        let rows = RankingModel::of_change_data(&row_rankings, &rows[..count]);
        eventually(|| carts.verify(stack.api));
        eventually(|| rows.verify(stack.api));
    };
    let _tallyd = stack.start("run");
    let producer = stack.broker.producer(&[]);
    for start in (0..600).step_by(30) {
        stack.produce_rows(&producer, "orders", &carts[start..start + 30]);
        stack.produce_rows(&producer, "rows", &rows[start..start + 30]);
        if start == 270 {
            agrees_after(300);
        }
    }
    agrees_after(600);

    stack.cli("replay --rebuild --json").rejects_nothing();
    stack.catches_up();
    agrees_after(600);
}
