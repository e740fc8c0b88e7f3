//! Runs the blocks of docs/recipes.md and docs/rankings.md as they are printed.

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

#[test]
#[ignore = "needs scripts/test --full"]
fn nginx_s_log_is_replayed_and_shipped_live() {
    let stack = Stack::new(toml::from_str(&block("[mappings.nginx]")).unwrap());
    let (dir, nginx) = (format!("{}/", stack.dir.path().display()), Api(free_port()));
    let here = |text: String| text.replace("/var/log/nginx/", &dir);
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {dir};")).concat();
    let server = format!("{temporary} server {{ listen 127.0.0.1:{}; return 200; }}", nginx.0);
    stack.write(
        "nginx.conf",
        format!(
            "daemon off; master_process off; pid {dir}pid; events {{}} http {{ {} {server} }}",
            here(block("log_format"))
        ),
    );
    let process = Process::start(
        Command::new("nginx").args(["-e", "stderr", "-c", &format!("{dir}nginx.conf")]),
        stack.dir.path(),
    );
    process.wait_for_port(nginx.0);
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

/// An example of docs/rankings.md is four blocks: settings, records, a request and its answer. It runs in 2037,
/// which has the weekdays of 2026, since Redis expires keys by its own clock.
fn ranking_example_gives_its_answer(name: &str) {
    let page = include_str!("../../docs/rankings.md").replace("2026-", "2037-");
    let blocks: Vec<&str> =
        page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1).collect();
    let first = blocks.iter().position(|block| block.contains(&format!("[rankings.{name}]"))).unwrap();
    let (settings, records, request, printed) =
        (blocks[first], blocks[first + 1], blocks[first + 2], blocks[first + 3]);

    let mut stack = Stack::ranking_orders(json!({}));
    let topic = toml::from_str::<Value>(settings).unwrap()["rankings"][name]["topics"][0].to_string();
    let own_topic = json!(stack.topic("orders")).to_string();
    stack.configure(toml::from_str(&settings.replace(&topic, &own_topic)).unwrap());
    stack.send_raw("orders", &records.lines().collect::<Vec<_>>());
    let now = chrono::DateTime::parse_from_rfc3339("2037-08-26T12:30:00+09:00").unwrap().timestamp();
    let _running = tallyd::testing::run_with_clock(&stack.toml(), Arc::new(AtomicI64::new(now))).unwrap();
    assert_eq!(stack.catches_up()["projections"][0]["rejected"], 0);

    let path = request.split_once("127.0.0.1:8080").unwrap().1.split('\'').next().unwrap();
    let printed: Value = serde_json::from_str(printed).unwrap();
    eventually(|| {
        let answer = stack.api.request("GET", path, &[], "")?.json();
        if has_printed(&answer, &printed) { Ok(()) } else { Err(format!("got {answer}, the page has {printed}")) }
    });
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
fn a_debezium_table_is_followed_as_its_rows_change() {
    ranking_example_gives_its_answer("nights-booked");
}

#[test]
fn a_player_stands_among_neighbours_of_all_time() {
    ranking_example_gives_its_answer("points");
}
