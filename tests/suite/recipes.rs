//! Runs the blocks of docs/recipes.md, and of the other pages that have examples, as they are printed.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::FutureRecord;

use crate::harness::events::*;
use crate::harness::*;

fn block(holding: &str) -> String {
    let mut blocks = include_str!("../../docs/recipes.md").split("```").skip(1).step_by(2);
    blocks.find(|block| block.contains(holding)).unwrap().split_once('\n').unwrap().1.into()
}

fn shell(stack: &Stack, script: &str) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-ec", &format!("tallyd() {{ '{}' \"$@\"; }}\n{script}", stack.binary.display())])
        .current_dir(&stack.dir);
    command
}

/// With the block that holds `format`, and its logs in the stack's folder.
fn start_nginx(stack: &Stack, format: &str) -> (Api, Process) {
    let (dir, nginx) = (format!("{}/", stack.dir.path().display()), Api(free_port()));
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {dir};")).concat();
    let server = format!("{temporary} server {{ listen 127.0.0.1:{}; return 200; }}", nginx.0);
    let logging = block(format).replace("/var/log/nginx/", &dir);
    stack.write(
        "nginx.conf",
        format!("daemon off; master_process off; pid {dir}pid; events {{}} http {{ {logging} {server} }}"),
    );
    let process = Process::start(
        Command::new("nginx").args(["-e", "stderr", "-c", &format!("{dir}nginx.conf")]),
        stack.dir.path(),
    );
    process.wait_for_port(nginx.0);
    (nginx, process)
}

#[test]
#[ignore = "needs scripts/test --full"]
fn nginx_s_log_is_replayed_and_shipped_live() {
    let stack = Stack::new(toml::from_str(&block("[mappings.nginx]")).unwrap());
    let here = |text: String| text.replace("/var/log/nginx/", "");
    let (nginx, _process) = start_nginx(&stack, "log_format tallyd");
    nginx.reply("/rooms/7/?q=%22").unwrap();
    eventually(|| contains(&stack.read("tallyd.jsonl"), "rooms"));
    stack.cli("replay tallyd.jsonl --mapping nginx").exits(0);

    let _tallyd = stack.start("run");
    // In a process group of its own, so that all of the pipeline can be ended.
    let shipper = Process::start(shell(&stack, &here(block("tail -n 0"))).process_group(0), stack.dir.path());
    let routes = try_within(60, || {
        nginx.reply("/live")?;
        let routes = each(&stack.api.get("admin/latency/routes?sort=count")["routes"], "route");
        same(&routes, &json!(["GET /live", "GET /rooms/{id}"]))
    });
    assert_eq!(unsafe { libc::killpg(shipper.child.id() as i32, libc::SIGKILL) }, 0);
    routes.unwrap();
}

/// The answer at `path`, once the block that holds `command` has been run on a file of that name.
fn after_recipe(mapping: &str, (name, content): (&str, &[u8]), command: &str, path: &str) -> Value {
    let stack = Stack::offline(toml::from_str(&block(mapping)).unwrap());
    stack.write(name, content);
    for _ in 0..2 {
        run(&mut shell(&stack, &block(command).replace("/var/log/nginx/", "")));
    }
    let _api = stack.start("serve");
    stack.api.get(path)
}

#[test]
#[ignore = "needs scripts/test --full"]
fn nginx_s_plain_log_is_replayed() {
    let stack = Stack::offline(json!({}));
    let (nginx, _process) = start_nginx(&stack, "log_format timed");
    nginx.request("GET", "/rooms/7;jsessionid=9F?q=%22", &[("User-Agent", "a \"b\" c")], "").unwrap();
    let mut garbage = std::net::TcpStream::connect(("127.0.0.1", nginx.0)).unwrap();
    std::io::Write::write_all(&mut garbage, b"\x16\x03\x01 \"\r\n").unwrap();
    eventually(|| same(stack.read("access.log").lines().count(), 2));
    let log = stack.read("access.log");
    let answer = after_recipe(
        "[mappings.nginx-plain]",
        ("access.log", log.as_bytes()),
        "--mapping nginx-plain",
        "admin/latency/routes?sort=count",
    );
    assert_eq!(each(&answer["routes"], "route"), json!(["(unmatched)", "GET /rooms/{id}"]));
}

#[test]
fn a_cloudfront_log_is_replayed() {
    let time = local(*NOW).to_utc().format("%F\t%T");
    let log = format!(
        "#Version: 1.0\n#Fields: date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem sc-status cs(Referer) cs-uri-query time-taken\n\
        {time}\tICN54-C1\t392\t192.0.2.1\tGET\td1.example\t/rooms/7\t200\t-\t-\t0.042\n\
        {time}\tICN54-C1\t900\t192.0.2.1\tGET\td1.example\t/rooms/8\t502\t-\ta=1\t1.250\n"
    );
    let file = ("E2EXAMPLE.2026-08-26-01.a1.gz", &crate::files::gzip(log.as_bytes())[..]);
    let answer =
        after_recipe("[mappings.cloudfront]", file, "--mapping cloudfront", &latency("?route=GET+/rooms/%7Bid%7D"));
    assert_eq!(
        json!([answer["count"], answer["errorCount"], answer["minMs"], answer["maxMs"]]),
        json!([2, 1, 42.0, 1250.0])
    );
}

#[test]
fn a_google_forms_export_is_replayed() {
    let export = "\"Timestamp\",\"What is your gender?\",\"Faculty\",\"Anything else?\"\n\
        \"2026/08/26 3:04:05 PM GMT+9\",\"Woman\",\"Law\",\"Two\nlines, and a comma\"\n\"2026/08/26 3:04:05 오후 GMT+9\",\"Man\",\"Law\",\"\"\n\
        \"2026/08/27 12:30:00 AM GMT+9\",\"Prefer not to say\",\"\",\"\"";
    let answer = after_recipe(
        "[mappings.survey]",
        ("responses.csv", export.as_bytes()),
        "--mapping survey",
        "admin/forms/autumn-2026/statistics",
    );
    assert_eq!(each(&answer["results"][0]["buckets"], "key"), json!(["FEMALE", "MALE", "UNKNOWN"]));
    assert_eq!(each(&answer["results"][3]["buckets"], "count").as_array().unwrap()[..2], [2, 1]);
}

#[test]
fn a_debezium_table_s_inserts_updates_and_deletes_are_followed() {
    let mut stack = Stack::new(json!({ "ranking": { "list_unknown": true } }));
    let settings = block("[mappings.\"shop.public.reservation\"]")
        .replace("shop.public.reservation", &stack.topic("reservations"));
    stack.configure(toml::from_str(&settings).unwrap());
    // Just before midnight on the database's clock, which as UTC would be the next day.
    let wall_clock = (midnight(day(*NOW)) - 60 + 9 * HOUR) * 1_000_000;
    let schema = json!({ "fields": [{ "field": "after", "fields": [{ "field": "created_at", "name": "io.debezium.time.MicroTimestamp" }] }] });
    let change = |(at, (op, id, hotel)): (usize, (&str, u32, u32))| {
        let row = json!({ "id": id, "hotel_id": hotel, "created_at": wall_clock, "cancelled_at": null });
        let (before, after) = if op == "d" { (json!({ "id": id }), json!(null)) } else { (json!(null), row) };
        let source = json!({ "ts_ms": *NOW * 1000 + at as i64 });
        json!({ "schema": schema, "payload": { "op": op, "before": before, "after": after, "source": source } })
            .to_string()
    };
    let changes = [("r", 1, 7), ("c", 2, 7), ("c", 3, 9), ("u", 1, 9), ("d", 2, 0)];
    stack.send_raw("reservations", &Vec::from_iter(changes.into_iter().enumerate().map(change)));
    let _tallyd = stack.start("run");
    assert_eq!(stack.catches_up()["projections"][0]["rejected"], 0);
    let answer = stack.api.until(&format!("accommodations/popular?date={}", day(*NOW - DAY)), "/items/0/score", 2);
    assert_eq!(each(&answer["items"], "accommodationId"), json!(["9"]));
}

fn export_is_replayed(url: &str, command: &str, function: &str) {
    let time = local(*NOW).format("%F %T");
    sql(
        url,
        "create table reservation (id bigint, hotel_id int, created_at timestamp(6) null, cancelled_at timestamp(6) null)",
    );
    sql(
        url,
        &format!(
            "insert into reservation values (9007199254740993, 1, '{time}', null), (9007199254740992, 1, '{time}', null), (3, 2, '{time}', '{time}')"
        ),
    );
    let stack = Stack::offline(json!({ "ranking": { "list_unknown": true } }));
    run(shell(&stack, &format!("{function}\n{}", block(command))).env("PGTZ", "Asia/Seoul"));
    let _api = stack.start("serve");
    assert_eq!(each(&stack.api.get(&popular("&period=weekly"))["items"], "score"), json!([2]));
}

#[test]
fn a_psql_export_is_replayed() {
    let url = postgres_database();
    export_is_replayed(&url, "psql shop", &format!("psql() {{ shift; command psql '{url}' \"$@\"; }}"));
}

#[test]
#[ignore = "needs scripts/test --full"]
fn a_mysql_export_is_replayed() {
    let url = mariadb_database();
    let (port, name) = url.rsplit(':').next().unwrap().split_once('/').unwrap();
    export_is_replayed(
        &url,
        "mysql -B",
        &format!("mysql() {{ shift 2; mariadb --no-defaults -h 127.0.0.1 -P {port} -u root -B {name} \"$@\"; }}"),
    );
}

#[test]
fn an_outbox_topic_is_read_with_or_without_schemas() {
    let mut stack = Stack::new(json!({ "ranking": { "list_unknown": true } }));
    let topic = stack.topic("reservations");
    stack.configure(toml::from_str(&block("header:eventType\"").replace("outbox.event.reservation", &topic)).unwrap());
    let payload = json!({ "hotelId": 5, "createdAt": local(*NOW).to_rfc3339() });
    let wrapped =
        |payload: Value| json!({ "schema": { "type": "string", "optional": true }, "payload": payload }).to_string();
    let records = [
        ("ReservationCreated", wrapped(json!("1")), wrapped(payload.to_string().into())),
        ("ReservationCreated", json!("2").to_string(), json!(payload.to_string()).to_string()),
        ("ReservationCreated", "3".into(), payload.to_string()),
        ("ReservationCancelled", "1".into(), "{}".into()),
        ("ReservationViewed", "2".into(), "{}".into()),
    ];
    let records = records.iter().map(|(kind, key, value)| {
        let headers = OwnedHeaders::new().insert(Header { key: "eventType", value: Some(*kind) });
        FutureRecord::to(&topic).key(key.as_bytes()).payload(value.as_bytes()).headers(headers)
    });
    Stack::deliver(&stack.broker.producer(&[]), records);
    let _tallyd = stack.start("run");
    assert_eq!(stack.catches_up()["projections"][0]["rejected"], 0);
    stack.api.until(&popular(""), "/items/0/score", 2);
}

/// Whether an answer has all that the page prints of it.
fn has_printed(answer: &Value, printed: &Value) -> bool {
    match printed {
        Value::Object(fields) => {
            fields.iter().all(|(key, value)| answer.get(key).is_some_and(|got| has_printed(got, value)))
        }
        Value::Array(rows) => answer
            .as_array()
            .is_some_and(|got| got.len() == rows.len() && got.iter().zip(rows).all(|(got, row)| has_printed(got, row))),
        Value::Number(number) => answer.as_f64() == number.as_f64(),
        _ => answer == printed,
    }
}

const PAGES: &str = concat!(
    include_str!("../../docs/rankings.md"),
    include_str!("../../docs/scores.md"),
    include_str!("../../docs/orders.md"),
    include_str!("../../docs/catalogs.md"),
    include_str!("../../docs/recipes.md"),
);

/// The first block that holds `holding`, and all blocks after it.
fn blocks_from<'a>(pages: &'a str, holding: &str) -> Vec<&'a str> {
    let blocks = pages.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1);
    blocks.skip_while(|block| !block.contains(holding)).collect()
}

/// Sends to the topic's first partition. A record is a value or `key | value`, and goes on over indented lines.
/// The value `null` is a tombstone.
fn send_printed(stack: &Stack, topic: &str, printed: &str) {
    let topic = stack.topic(topic);
    let unwrapped = printed.replace("\n ", " ");
    let records = unwrapped.lines().map(|line| {
        let (key, value) = line.split_once(" | ").map_or((None, line), |(key, value)| (Some(key), value));
        let mut record = FutureRecord::<[u8], [u8]>::to(&topic).partition(0);
        record.key = key.map(str::as_bytes);
        record.payload = (value != "null").then_some(value.as_bytes());
        record
    });
    Stack::deliver(&stack.broker.producer(&[]), records);
}

/// The first block that holds `holding`, and all blocks after it. The examples are moved to 2037, which has the
/// weekdays of 2026, since Redis expires keys by its own clock.
fn example_from(holding: &str) -> Vec<String> {
    let pages = PAGES.replace("2026-", "2037-");
    blocks_from(&pages, holding).into_iter().map(String::from).collect()
}

/// With the printed settings. The ranking `name` reads `orders`, and the catalog `products` reads `products`.
fn stack_for_example(name: &str, settings: &str) -> Stack {
    let mut stack = Stack::ranking_orders(json!({}));
    let topic = toml::from_str::<Value>(settings).unwrap()["rankings"][name]["topics"][0].to_string();
    let own_topic = json!(stack.topic("orders")).to_string();
    stack.configure(toml::from_str(&settings.replace(&topic, &own_topic)).unwrap());

    if settings.contains("[catalogs.products]") {
        stack.broker.create_topics(&[stack.topic("products")], &[]);
        stack.configure(json!({ "catalogs": { "products": { "topics": [stack.topic("products")] } } }));
    }
    stack
}

/// Runs tallyd at the time of the printed answers, and returns once tallyd has accepted every record.
#[must_use]
fn run_example(stack: &Stack) -> impl Sized + use<> {
    let now = chrono::DateTime::parse_from_rfc3339("2037-08-26T12:30:00+09:00").unwrap().timestamp();
    let running = tallyd::testing::run_with_clock(&stack.toml(), Arc::new(AtomicI64::new(now))).unwrap();
    for projection in stack.catches_up()["projections"].as_array().unwrap() {
        assert_eq!(projection["rejected"], 0, "{projection}");
    }
    running
}

#[track_caller]
fn gives_printed_answer(stack: &Stack, request: &str, printed: &str) {
    let path = request.split_once("127.0.0.1:8080").unwrap().1.split('\'').next().unwrap();
    let printed: Value = serde_json::from_str(printed).unwrap();
    eventually(|| {
        let answer = stack.api.request("GET", path, &[], "")?.json();
        if has_printed(&answer, &printed) { Ok(()) } else { Err(format!("got {answer}, the page has {printed}")) }
    });
}

/// An example of a ranking is four blocks: settings, records, a request and its answer.
fn ranking_example_gives_its_answer(name: &str) {
    let blocks = example_from(&format!("[rankings.{name}]"));
    let [settings, records, request, printed] = blocks.first_chunk().unwrap();

    let stack = stack_for_example(name, settings);
    send_printed(&stack, "orders", records);
    let _running = run_example(&stack);
    gives_printed_answer(&stack, request, printed);
}

#[test]
fn a_catalog_adds_details_hides_an_item_and_filters() {
    let blocks = example_from("[rankings.top-products]");
    let [settings, entries, records, request, printed, filter_request, filtered] = blocks.first_chunk().unwrap();

    let stack = stack_for_example("top-products", settings);
    send_printed(&stack, "products", entries);
    send_printed(&stack, "orders", records);
    let _running = run_example(&stack);
    gives_printed_answer(&stack, request, printed);
    gives_printed_answer(&stack, filter_request, filtered);
}

#[test]
fn a_category_s_best_sellers_lack_a_product_while_it_is_sold_out() {
    let blocks = example_from("[rankings.top-sellers]");
    let [settings, entries, records, request, printed] = blocks.first_chunk().unwrap();

    let stack = stack_for_example("top-sellers", settings);
    send_printed(&stack, "products", entries);
    send_printed(&stack, "orders", records);
    let _running = run_example(&stack);
    gives_printed_answer(&stack, request, printed);

    let restocked = entries.lines().next().unwrap().replace("2037-08-24", "2037-08-26");
    send_printed(&stack, "products", &restocked);
    let rows = json!([
        { "rank": 1, "item": "boot", "score": 6 },
        { "rank": 2, "item": "sandal", "score": 3 },
        { "rank": 3, "item": "loafer", "score": 2 },
    ]);
    gives_printed_answer(&stack, request, &json!({ "total": 3, "items": rows }).to_string());
}

#[test]
fn friends_keep_their_ranks_among_all_players() {
    ranking_example_gives_its_answer("weekly-points");
}

#[test]
fn an_erased_cheater_stays_off_the_board() {
    let blocks = example_from("[rankings.high-score]");
    let [settings, records, command, later_records, request, printed] = blocks.first_chunk().unwrap();

    let stack = stack_for_example("high-score", settings);
    send_printed(&stack, "orders", records);
    let _running = run_example(&stack);
    stack.api.until("rankings/high-score", "/items/0/item", "p7");

    stack.shell(command).exits(0);
    send_printed(&stack, "orders", later_records);
    gives_printed_answer(&stack, request, printed);
}

#[test]
fn an_item_s_history_has_a_point_for_each_day() {
    let ranking_blocks = example_from("[rankings.most-ordered]");
    let [settings, records] = ranking_blocks.first_chunk().unwrap();
    let history_blocks = example_from("/items/mug/history");
    let [request, printed] = history_blocks.first_chunk().unwrap();

    let stack = stack_for_example("most-ordered", settings);
    send_printed(&stack, "orders", records);
    let _running = run_example(&stack);
    gives_printed_answer(&stack, request, printed);
}

#[test]
fn a_topic_becomes_a_board() {
    ranking_example_gives_its_answer("most-ordered");
}

#[test]
fn best_sellers_lose_their_refunds() {
    ranking_example_gives_its_answer("best-sellers");
}

#[test]
fn most_viewed_counts_each_viewer_once() {
    ranking_example_gives_its_answer("most-viewed");
}

#[test]
fn a_voided_match_brings_back_the_week_s_second_best() {
    ranking_example_gives_its_answer("weekly-best");
}

#[test]
fn top_rated_products_need_enough_ratings() {
    ranking_example_gives_its_answer("top-rated");
}

#[test]
fn a_buyer_counts_once_until_the_last_order_is_refunded() {
    ranking_example_gives_its_answer("unique-buyers");
}

#[test]
fn a_partial_refund_lowers_the_revenue() {
    ranking_example_gives_its_answer("net-revenue");
}

#[test]
fn a_debezium_table_is_followed_as_its_rows_change() {
    ranking_example_gives_its_answer("nights-booked");
}

#[test]
fn a_flattened_table_s_tombstones_are_deletes() {
    ranking_example_gives_its_answer("most-wished");
}

#[test]
fn an_order_counts_for_the_lines_of_its_newest_version() {
    ranking_example_gives_its_answer("revenue");
}

#[test]
fn a_shop_s_webhooks_are_followed() {
    ranking_example_gives_its_answer("shop-revenue");
}

#[test]
fn a_shop_s_export_is_replayed() {
    let pages = PAGES.replace("2026-08-25", &day(*NOW - DAY).to_string());
    let blocks = blocks_from(&pages, "Name,Financial Status");
    let (export, command, request, printed) = (blocks[0], blocks[1], blocks[2], blocks[3]);

    let path = request.split_once("/api/v1/").unwrap().1.split('\'').next().unwrap();
    let answer = after_recipe("[rankings.shop-revenue]", ("orders_export.csv", export.as_bytes()), command, path);
    let printed: Value = serde_json::from_str(printed).unwrap();
    assert!(has_printed(&answer, &printed), "got {answer}, the page has {printed}");
}

#[test]
fn a_player_stands_among_neighbours_of_all_time() {
    ranking_example_gives_its_answer("points");
}

#[test]
fn three_requests_lead_from_a_slow_site_to_its_five_minutes() {
    let page = include_str!("../../docs/latency.md").replace("2026-08-26", &day(*NOW - DAY).to_string());
    let blocks = Vec::from_iter(page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1));
    let (stack, deploy) = (Stack::offline(json!({})), midnight(day(*NOW - DAY)) + 14 * HOUR + 900);
    let requests = |time: i64| {
        let checkout = if time < deploy { 200.0 } else { 900.0 };
        [("shop", "POST /checkout", checkout), ("shop", "GET /cart", 20.0), ("search", "GET /find", 60.0)]
            .map(|(service, route, millis)| with(timing(route, millis, time), json!({ "service": service })))
    };
    stack.replay(&Vec::from_iter((-80..80).flat_map(|minute| requests(deploy + minute * 60))));
    let _api = stack.start("serve");
    let function = blocks[0].replace("8080", &stack.api.0.to_string());
    for step in blocks[1..7].chunks(2) {
        let answer = run(shell(&stack, &format!("{function}{}", step[0])).env("TOKEN", TOKEN).env("no_proxy", "*"));
        let [answer, printed] = [&answer, step[1]].map(|json| serde_json::from_str::<Value>(json).unwrap());
        assert!(has_printed(&answer, &printed), "got {answer}, the page has {printed}");
    }
}
