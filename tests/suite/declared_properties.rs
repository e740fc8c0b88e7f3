//! Rankings of each mode and each score against the model.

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
fn in_any_batches(rankings: Value, records: &[Value], seed: u64) -> Stack {
    let mut rng = Rng::with_seed(seed);
    let stack = Stack::ranking_files(rankings);
    let _api = stack.start("serve");
    let mut replayed = 0;
    for half in records.chunks(records.len().div_ceil(2)) {
        let mut files = Vec::new();
        let mut rest = half;
        while !rest.is_empty() {
            let batch = rest.split_off(..(1usize << rng.u8(..8)).min(rest.len())).unwrap();
            files.push(stack.write_records(batch));
        }
        stack.replay_into_all(&format!("--add {}", files.join(" "))).rejects_nothing();
        replayed += half.len();

        let model = RankingModel::of(&stack.settings["rankings"], &records[..replayed]);
        try_within(30, || model.verify(stack.api))
            .unwrap_or_else(|error| panic!("seed {seed}, after {replayed} records: {error}"));
    }
    stack
}

fn any_order_repetition_and_batching_gives_the_model_s_answers(periods: &[&str], seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let records = shuffled_with_repeats(orders(seed / 2, 700, *NOW), &mut Rng::with_seed(seed));
        in_any_batches(every_mode(periods), &records, seed);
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

fn scores_in_any_order_and_batching(rankings: Value, seed: u64) -> Stack {
    let records = without_shared_times(orders(seed, 300, *NOW));
    in_any_batches(rankings, &shuffled_with_repeats(records, &mut Rng::with_seed(seed)), seed)
}

#[test]
fn every_score_in_every_mode_with_periods_that_expire() {
    scores_in_any_order_and_batching(every_score(&["week", "24h", "3d"]), 11).all_data_expires();
}

#[test]
fn other_scores_with_every_period() {
    scores_in_any_order_and_batching(some_scores(&EVERY_PERIOD), 12);
}

#[test]
fn other_scores_with_nothing_but_a_window() {
    scores_in_any_order_and_batching(some_scores(&["14d"]), 13).all_data_expires();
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
    let mut cart_rankings = cart_rankings(&stack.topic("orders"));
    cart_rankings["latest-carts"] = with(cart_rankings["carts"].clone(), json!({ "score": "latest" }));
    cart_rankings["average-carts"] = with(cart_rankings["first-carts"].clone(), json!({ "score": "average" }));
    let mut row_rankings = row_rankings(&rows_topic);
    row_rankings["greatest-rows"] = with(row_rankings["rows"].clone(), json!({ "score": "max", "ties": "first" }));
    stack.configure(json!({
        "rankings": with(cart_rankings.clone(), row_rankings.clone()),
        "mappings": { &rows_topic: { "envelope": "upsert" } },
    }));

    let mut rng = Rng::with_seed(21);
    let carts = without_shared_times(Vec::from_iter((0..630).map(|_| random_cart(&mut rng, 600, *NOW))));
    let rows = without_shared_times(Vec::from_iter((0..630).map(|_| random_row(&mut rng, 600, *NOW))));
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
