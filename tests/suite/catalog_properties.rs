//! Rankings with a catalog against the model, while both the boards and the catalog change under one reader.

use fastrand::Rng;

use crate::harness::events::*;
use crate::harness::*;

const FILTERS: [&[(&str, &str)]; 3] = [&[], &[("category", "shoes")], &[("tags", "new"), ("category", "hats")]];

fn catalog(list_unknown: bool) -> Value {
    json!({
        "id": "/sku", "label": "/name", "list_unknown": list_unknown,
        "fields": { "category": "/category", "price": "/price", "tags": "/tags" },
        "listed": { "/status": "ACTIVE", "/stock": { "gt": 0 } },
    })
}

/// The next entry of an item of `random_order`, or its removal. Some items never get an entry.
fn random_entry(rng: &mut Rng) -> Value {
    let sku = format!("s{}", rng.choice((0..24).filter(|number| number % 7 != 5).collect::<Vec<_>>()).unwrap());
    if rng.u8(..10) == 0 {
        return json!({ "sku": sku, "__deleted": "true" });
    }
    json!({
        "sku": sku, "name": rng.choice([Some("Oak chair"), Some("Cloak"), Some("Lamp 3"), None]).unwrap(),
        "category": rng.choice(["shoes", "hats"]), "price": rng.u32(1..500),
        "tags": rng.choice([json!("new"), json!(["new", "sale"]), json!(["sale"]), Value::Null]),
        "status": rng.choice(["ACTIVE", "ACTIVE", "ACTIVE", "ACTIVE", "DRAFT"]), "stock": rng.u8(..8),
    })
}

fn as_record(entry: &Value) -> Record {
    let sku = entry["sku"].as_str().unwrap();
    let record = if entry["__deleted"] == "true" { Record::tombstone() } else { Record::of(entry) };
    record.raw_key(sku.as_bytes()).partition(sku[1..].parse::<i32>().unwrap() % 4)
}

/// In many commits, between which the reader brings its copies up to date.
fn replay_amid_reads(stack: &Stack, records: &[Value]) {
    let files = Vec::from_iter(records.chunks(30).map(|batch| stack.write_records(batch)));
    let options = stack.ranking_names().replace(' ', " --ranking ");
    let mut replay = stack.spawn(&format!("replay {} --add --ranking {options}", files.join(" ")));
    let mut limit = 0;
    while replay.is_running() {
        // Another limit makes another question, which no cache answers.
        limit = limit % 1000 + 1;
        for name in stack.ranking_names().split(' ').filter(|name| *name != "alone") {
            stack.api.get(&format!("rankings/{name}?period={}&limit={limit}", ["day", "all", "3d"][limit % 3]));
        }
    }
    replay.succeeds_within(1).unwrap();
}

fn agrees_with_the_model(settings: Value, names: [&str; 2], list_unknown: bool, seed: u64) {
    let periods = ["day", "all", "3d"];
    let all_rankings = with(every_mode(&periods), every_score(&periods));
    let mut rankings = json!({ "alone": with(all_rankings["versioned"].clone(), json!({ "periods": ["day"] })) });
    for name in names {
        rankings[name] = with(all_rankings[name].clone(), json!({ "catalog": "products" }));
    }

    let mut stack = Stack::ranking_orders(json!({}));
    stack.configure(with(settings, json!({ "rankings": rankings })));
    stack.declare_products(catalog(list_unknown));
    let _tallyd = stack.start("run");

    let mut rng = Rng::with_seed(seed);
    let records = without_shared_times(orders(seed, 700, *NOW));
    let mut entries = Vec::new();
    let mut replayed = 0;
    for part in records.chunks(records.len().div_ceil(3)) {
        let new_entries = Vec::from_iter((0..20).map(|_| random_entry(&mut rng)));
        stack.produce("products", &Vec::from_iter(new_entries.iter().map(as_record)));
        replay_amid_reads(&stack, part);
        entries.extend(new_entries);
        replayed += part.len();

        for filters in FILTERS {
            let model = RankingModel::of(&rankings, &records[..replayed]);
            let model = model.with_catalog(&catalog(list_unknown), &entries, filters);
            try_within(40, || model.verify(stack.api).and_then(|()| model.verify_reads_of_items(stack.api, *NOW)))
                .unwrap_or_else(|error| panic!("seed {seed}, after {replayed} records: {error}"));
        }
    }
}

#[test]
fn sums_and_ties_on_sqlite() {
    agrees_with_the_model(json!({}), ["versioned", "min-once"], true, 31);
}

#[test]
fn averages_and_distinct_counts_on_sqlite_without_unknown_items() {
    agrees_with_the_model(json!({}), ["average-versioned", "distinct"], false, 32);
}

#[test]
fn sums_and_ties_on_postgres() {
    agrees_with_the_model(
        json!({ "database": { "url": postgres_database() } }),
        ["plain", "latest-versioned"],
        true,
        33,
    );
}

#[test]
fn lowest_sums_and_bests_on_postgres_without_unknown_items() {
    agrees_with_the_model(json!({ "database": { "url": postgres_database() } }), ["sum-once", "max-plain"], false, 34);
}
