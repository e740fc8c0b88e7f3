//! Catalogs that topics and files fill.

use crate::harness::events::*;
use crate::harness::*;

fn product(sku: &str, fields: Value) -> Value {
    with(json!({ "sku": sku, "title": sku.to_uppercase(), "category": "Shoes", "stock": 1 }), fields)
}

fn keyed(entry: Value) -> Record {
    Record::of(&entry).raw_key(entry["sku"].as_str().unwrap_or("none").as_bytes())
}

/// The ranking `sold` has `a=3 b=2 c=1`. `changes` add to the catalog's declaration.
fn shop(settings: Value, changes: Value) -> Stack {
    let mut stack = Stack::ranking_orders(json!({}));
    stack.configure(settings);
    stack.configure(json!({ "rankings": { "sold": { "item": "/sku", "label": "/title", "catalog": "products" } } }));
    let catalog = json!({
        "id": "/sku", "label": "/title", "fields": { "category": "/category", "price": "/price" },
        "listed": { "/stock": { "gt": 0 } },
    });
    stack.declare_products(with(catalog, changes));
    stack.replay_into("sold", &sales("a a a b b c")).exits(0);
    stack
}

fn sold(more: &str) -> String {
    board("sold", more)
}

#[test]
fn rows_gain_details_and_the_catalog_s_label_wins() {
    let stack = shop(json!({}), json!({}));
    let titled = |sku| sale(sku, json!({ "title": "As ordered" }));
    stack.replay_into("sold", &["a", "b", "c"].map(titled)).exits(0);
    let exact = r#"{"sku":"a","title":"Boot","category":["Shoes","<b>"],"price":12345678901234567890.10,"stock":1}"#;
    stack.send_raw("products", &[exact.to_owned(), product("b", json!({ "title": null })).to_string()]);
    let _tallyd = stack.start("run");

    let items = stack.api.until(&sold(""), "/items/1/details/category", "Shoes")["items"].take();
    assert_eq!(each(&items, "label"), json!(["Boot", "As ordered", "As ordered"]));
    assert_eq!(items[2].get("details"), Some(&Value::Null));
    let details = r#""details":{"category":["Shoes","<b>"],"price":12345678901234567890.10}"#;
    contains(&stack.api.reply(&sold("")).unwrap().text, details).unwrap();
    stack.shows(&sold("&filter=category:%3Cb%3E"), "a=4");
    assert_eq!(stack.api.get("rankings")["rankings"][0]["fields"], json!(["category", "price"]));
    contains(&stack.api.reply(&sold("&format=csv")).unwrap().text, "12345678901234567890.10").unwrap();
}

#[test]
fn a_bad_filter_names_the_fields() {
    let mut stack = shop(json!({}), json!({}));
    stack.configure(json!({ "rankings": { "bare": { "item": "/sku" } } }));
    let _api = stack.start("serve");
    let fields = r#"[\"category\", \"price\"]"#;
    for (path, part) in [
        (sold("&filter=colour:red"), fields),
        (sold("&filter=category"), fields),
        (sold("&filter=category:"), fields),
        (sold("&filter=category:a&filter=category:b"), "twice"),
        (sold(&format!("&filter=category:{}", "x".repeat(2049))), "2048"),
        (board("bare", "&filter=category:Shoes"), "no catalog"),
    ] {
        let reply = stack.api.reply(&path).unwrap();
        assert_eq!(reply.status, 400, "{path}");
        contains(&reply.text, part).unwrap();
    }
}

#[test]
fn the_greatest_version_wins_and_a_tombstone_unlists_until_a_later_entry() {
    let stack = shop(json!({}), json!({ "version": "/revision" }));
    let revision =
        |sku, revision: u32, stock: u32| keyed(product(sku, json!({ "revision": revision, "stock": stock })));
    let tombstone = |sku: &str| Record::tombstone().raw_key(sku.as_bytes());
    stack.produce("products", &[revision("a", 10, 0), revision("a", 9, 1), revision("b", 5, 1), tombstone("b")]);
    let _tallyd = stack.start("run");
    stack.shows(&sold(""), "c=1");

    // A file comes before anything from Kafka, unless its version is greater.
    stack.replay_products(&["a", "b"].map(|sku| product(sku, json!({ "revision": 10 })))).exits(0);
    stack.produce("products", &[tombstone("c")]);
    stack.shows(&sold(""), "");
    stack.produce("products", &[revision("a", 10, 1), revision("b", 11, 1), revision("c", 1, 1)]);
    stack.shows(&sold(""), "a=3 b=2 c=1");
}

#[test]
fn change_data_fills_a_catalog_and_a_delete_unlists() {
    let mut stack = shop(json!({}), json!({}));
    stack.configure(json!({ "mappings": { stack.topic("products"): { "envelope": "debezium" } } }));
    let change = |op: &str, side: &str, row: Value| Record::of(&json!({ "op": op, side: row, "source": { "lsn": 1 } }));
    stack.produce(
        "products",
        &[
            change("r", "after", product("a", json!({}))),
            change("c", "after", product("b", json!({}))),
            change("u", "after", product("b", json!({ "category": "Hats" }))),
            change("d", "before", json!({ "sku": "a" })),
            Record::tombstone().key(json!({ "sku": "a" })),
            change("u", "after", product("b", json!({ "title": "__debezium_unavailable_value" }))),
        ],
    );
    let _tallyd = stack.start("run");
    stack.catches_up();
    stack.shows(&sold(""), "b=2 c=1");
    assert_eq!(stack.shows(&sold("&filter=category:Hats"), "b=2")["items"][0]["label"], "B");
    stack.cli("dead-letters").exits(0).says("REPLICA IDENTITY FULL");
}

#[test]
fn a_bad_record_is_a_dead_letter_and_status_check_and_metrics_know_the_catalog() {
    let stack = shop(json!({}), json!({}));
    let bad = [
        (json!({ "title": "No id" }), "id"),
        (product("a", json!({ "category": { "name": "Shoes" } })), "fields.category"),
        (product("a", json!({ "category": "x".repeat(8193) })), "8192"),
        (product("a", json!({ "category": vec![1; 101] })), "100"),
        (product("a", json!({ "stock": "plenty" })), "/stock"),
    ];
    stack.produce("products", &Vec::from_iter(bad.iter().map(|(entry, _)| keyed(entry.clone()))));
    stack.produce("products", &[keyed(product("b", json!({ "stock": 0 })))]);
    let _tallyd = stack.start("run");
    stack.catches_up();
    stack.shows(&sold(""), "a=3 c=1");

    let letters = stack.cli("dead-letters --json").exits(0).json();
    assert_eq!(letters.as_array().unwrap().len(), bad.len());
    for letter in letters.as_array().unwrap() {
        let error = letter["error"].as_str().unwrap();
        contains(error, "catalogs.products: ").unwrap();
        contains(error, bad[letter["offset"].as_u64().unwrap() as usize].1).unwrap();
    }
    assert_eq!(stack.projection_status("catalogs.products")["rejected"], 5);
    assert_eq!(stack.api.metric(&["records_total", "catalogs.products", "rejected"]), 5.0);
    stack.cli("check").says(&stack.topic("products"));
}

#[test]
fn a_later_file_wins_and_a_shop_s_export_gives_its_first_row() {
    let mut stack = shop(json!({}), json!({}));
    stack.configure(json!({ "catalogs": { "products": { "topics": [] } } }));
    let _api = stack.start("serve");
    stack.write("products.csv", "\u{feff}sku,title,category,stock\r\na,Boot,Shoes,4\r\na,,,\r\nb,Cap,Hats,0\r\n");
    stack.cli("replay products.csv --catalog products --dry-run").exits(0);
    assert_eq!(stack.api.get(&sold(""))["total"], 3);
    stack.cli("replay products.csv --catalog products").exits(0);
    assert_eq!(stack.shows(&sold(""), "a=3 c=1")["items"][0]["label"], "Boot");

    stack.replay_products(&[product("a", json!({ "stock": 0 })), product("b", json!({}))]).exits(0);
    stack.shows(&sold(""), "b=2 c=1");
    stack.cli("replay products.csv --catalog nothing").exits(2).says("products");
}

#[test]
fn a_catalog_is_added_to_a_ranking_without_a_rebuild_and_pruned_when_it_is_gone() {
    let mut stack = Stack::ranking_files(json!({ "sold": { "item": "/sku" } }));
    stack.replay_into("sold", &sales("a a b")).exits(0);
    let before = stack.settings.clone();
    stack.configure(json!({
        "catalogs": { "products": { "id": "/sku", "label": "/title", "list_unknown": false } },
        "rankings": { "sold": { "catalog": "products" } },
    }));
    stack.replay_products(&[product("b", json!({ "title": "Walnut bowl" }))]).exits(0);
    let api = stack.start("serve");
    stack.shows(&sold(""), "b=1");
    drop(api);

    stack.settings = before;
    stack.configure(json!({ "catalogs": { "sellers": { "id": "/id" } } }));
    stack.cli("prune --yes").exits(0).says("catalogs.products");
    let url = stack.settings["database"]["url"].as_str().unwrap();
    assert_eq!(sql(url, "select count(*) from tallyd_catalog_entries"), [["0"]]);
}

#[test]
fn entries_of_other_settings_are_stale_until_a_rebuild_which_keeps_removals() {
    let mut stack = shop(json!({}), json!({}));
    stack.produce("products", &[keyed(product("a", json!({}))), keyed(product("b", json!({ "stock": 5 })))]);
    let tallyd = stack.start("run");
    stack.api.until(&sold(""), "/items/1/label", "B");
    drop(tallyd);
    // A removal whose tombstone compaction has dropped.
    let url = stack.settings["database"]["url"].as_str().unwrap();
    sql(
        url,
        "insert into tallyd_catalog_entries (id, projection, version, place, is_listed, removed_at) \
        values ('c', 'catalogs.products', '', '2', 0, '2')",
    );

    stack.configure(json!({ "catalogs": { "products": { "listed": { "/stock": { "gt": 1 } } } } }));
    let _tallyd = stack.start("run");
    contains(&stack.catches_up_despite(&["outdated"])["problems"].to_string(), "--rebuild").unwrap();
    assert_eq!(stack.api.until(&sold(""), "/reasons", json!(["catalog-outdated"]))["state"], "stale");
    stack.cli("replay --rebuild --only catalogs.products --yes").exits(0);
    stack.shows(&sold(""), "b=2");
    let older_export = stack.write_records(&[product("c", json!({ "stock": 5 })), product("d", json!({ "stock": 5 }))]);
    stack.replay_into("sold", &sales("d")).exits(0);
    stack.cli(&format!("replay {older_export} --rebuild --only catalogs.products --yes")).exits(0);
    assert_eq!(stack.api.until(&sold(""), "/items/1/label", "D")["total"], 2);
    stack.catches_up();
}

#[test]
fn with_a_store_down_or_restored_no_unlisted_item_is_shown() {
    let mut postgres = Postgres::new();
    let mut stack = shop(json!({ "database": { "url": postgres.url() } }), json!({}));
    stack.produce("products", &[keyed(product("a", json!({ "stock": 0 })))]);
    let _tallyd = stack.start("run");
    stack.shows(&sold(""), "b=2 c=1");

    postgres.stop();
    let last = stack.api.until(&sold(""), "/state", "stale");
    assert_eq!(json!([listing(&last["items"]), last["complete"]]), json!(["b=2 c=1", false]));
    let never_asked = stack.api.get(&sold("&limit=3"));
    assert_eq!(json!([never_asked["state"], never_asked["items"]]), json!(["unavailable", []]));
    assert_eq!([&last["reasons"][0], &never_asked["reasons"][0]], ["database-down"; 2]);

    // The worker fills the restored database again.
    postgres.restart_copying("data", "copy");
    stack.produce("products", &[keyed(product("a", json!({})))]);
    stack.shows(&sold(""), "a=3 b=2 c=1");
    postgres.restart_copying("copy", "data");
    stack.catches_up();
    stack.shows(&sold(""), "a=3 b=2 c=1");

    stack.redis.kill();
    stack.produce("products", &[keyed(product("b", json!({ "stock": 0 })))]);
    eventually(|| {
        let answer = stack.api.try_get(&sold(""))?;
        same(
            json!([answer["state"], answer["reasons"][0], listing(&answer["items"])]),
            json!(["unavailable", "redis-down", "a=3 c=1"]),
        )
    });
}

#[test]
fn a_lost_database_makes_answers_stale_and_lists_no_unknown_item_until_a_rebuild() {
    let url = postgres_database();
    let stack = shop(json!({ "database": { "url": url } }), json!({}));
    stack.replay_products(&[product("a", json!({ "stock": 0 }))]).exits(0);
    stack.produce("products", &[keyed(product("b", json!({})))]);
    let _tallyd = stack.start("run");
    stack.catches_up();
    stack.shows(&sold(""), "b=2 c=1");

    sql(&url, "truncate tallyd_catalog_entries, tallyd_checkpoints, tallyd_changes, tallyd_shelves, tallyd_writers");
    stack.api.until("admin/status", "/problems/0/subject", "catalogs.products");
    eventually(|| {
        let answer = stack.api.try_get(&sold(""))?;
        same(
            json!([answer["state"], answer["reasons"], listing(&answer["items"])]),
            json!(["stale", ["catalog-lost"], "b=2"]),
        )
    });

    let file = stack.write_records(&[product("a", json!({ "stock": 0 }))]);
    stack.cli(&format!("replay {file} --rebuild --only catalogs.products --force --yes")).exits(0);
    stack.shows(&sold(""), "b=2 c=1");
}

#[test]
fn a_catalog_that_no_file_has_filled_is_stale_and_a_problem() {
    let mut stack = shop(json!({}), json!({}));
    stack.configure(json!({ "catalogs": { "products": { "topics": [] } } }));
    let _tallyd = stack.start("run");
    contains(&stack.catches_up_despite(&["missing"])["problems"].to_string(), "--catalog products").unwrap();
    assert_eq!(stack.api.until(&sold(""), "/reasons", json!(["catalog-empty"]))["state"], "stale");
}

#[test]
fn no_answer_is_ok_before_the_catalog_s_topic_is_read_to_its_end() {
    let stack = shop(json!({}), json!({}));
    let mut entries = Vec::from_iter((0..30_000).map(|number| keyed(product(&number.to_string(), json!({})))));
    entries.push(keyed(product("a", json!({ "stock": 0 }))));
    stack.produce("products", &entries);
    let _tallyd = stack.start("run");
    assert_eq!(listing(&stack.api.until(&sold(""), "/state", "ok")["items"]), "b=2 c=1");
}

#[test]
fn a_redis_that_refuses_writes_is_still_read() {
    let stack = shop(json!({}), json!({}));
    stack.replay_products(&[product("a", json!({ "stock": 0 }))]).exits(0);
    stack.redis.run(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
    let _api = stack.start("serve");
    // No worker reads the catalog's topic.
    assert_eq!(listing(&stack.api.until(&sold(""), "/state", "stale")["items"]), "b=2 c=1");

    stack.redis.run(&["CONFIG", "SET", "min-replicas-to-write", "0"]);
    stack.replay_into("sold", &sales("c c")).exits(0);
    stack.api.until(&sold(""), "/items/0/score", 3);
}

#[test]
fn change_data_replaces_an_entry_that_a_file_gave_with_a_version() {
    let mut stack = shop(json!({}), json!({ "version": "/revision" }));
    stack.configure(json!({ "mappings": { stack.topic("products"): { "envelope": "upsert" }, "plain": {} } }));
    let file = stack.write_records(&[product("a", json!({ "revision": 7 }))]);
    stack.cli(&format!("replay {file} --catalog products --mapping plain")).exits(0);
    stack.produce("products", &[Record::of(&product("a", json!({ "stock": 0 }))).key(json!({ "sku": "a" }))]);
    let _tallyd = stack.start("run");
    stack.catches_up();
    stack.shows(&sold(""), "b=2 c=1");
}

#[test]
fn a_reader_s_copy_follows_a_rebuild_and_an_emptied_redis() {
    let mut stack = shop(json!({}), json!({}));
    stack.declare(json!({ "sold": {} }));
    stack.send_orders(&sales("c c c d"));
    stack.produce("products", &[keyed(product("b", json!({ "stock": 0 })))]);
    let _tallyd = stack.start("run");
    stack.shows(&sold(""), "c=4 a=3 d=1");

    stack.redis.run(&["FLUSHALL"]);
    stack.shows(&sold(""), "c=3 d=1");
    stack.replay_into("sold", &sales("a")).exits(0);
    stack.shows(&sold(""), "c=3 d=1 a=1");
    let other_file = stack.write_records(&sales("e e"));
    stack
        .cli(&format!("replay {other_file} --ranking sold --rebuild --only rankings.sold --yes --force --add"))
        .exits(0);
    stack.shows(&sold(""), "c=3 e=2 d=1");
}

#[test]
fn a_mistake_in_the_settings_names_its_key() {
    for (catalog, key) in [
        (json!({ "label": "/title" }), "catalogs.products.id"),
        (json!({ "id": "/sku", "topics": ["a"], "query": "select 1" }), "catalogs.products.query"),
        (json!({ "id": "sku", "version": "v", "query": "select 1" }), "catalogs.products.version"),
        (json!({ "id": "/a/b", "query": "select 1" }), "catalogs.products.id"),
        (json!({ "id": "/sku", "fields": { "a:b": "/a" } }), "catalogs.products.fields"),
        (json!({ "id": "/sku", "label": "line:/title" }), "catalogs.products.label"),
        (json!({ "id": "/sku", "listed": { "/stock": { "above": 0 } } }), "catalogs.products.listed"),
        (json!({ "id": "/sku", "lable": "/title" }), "lable"),
    ] {
        Stack::offline(json!({ "catalogs": { "products": catalog } })).cli("serve").exits(2).says(key);
    }
    let stack = Stack::ranking_files(json!({ "sold": { "item": "/sku", "catalog": "products" } }));
    stack.cli("serve").exits(2).says("rankings.sold.catalog");
}
