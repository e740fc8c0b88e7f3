use crate::harness::events::*;
use crate::harness::*;

fn settings(url: &str) -> Value {
    let queries = json!({
        "accommodations": "select id, name, status, null as image_url, price, null as address, created_at from hotel -- ours",
        "forms": "select id, title, opens_at, null as closes_at from form;",
        "applications": "select id, form_id, gender, faculty, admission_year, submitted_at, withdrawn_at from application",
    });
    json!({ "database": { "url": url, "mode": "external", "time_zone": "UTC", "queries": queries } })
}

/// With the given types of ids, statuses, zoned times and zoneless times.
fn create_tables(url: &str, [id, status, zoned, zoneless]: [&str; 4]) {
    sql(url, &format!(
        "create table hotel (id {id} primary key, name varchar(50), status {status}, price decimal(10, 2), created_at {zoned} null);
        create table form (id {id} primary key, title varchar(50), opens_at {zoneless} null);
        create table application (id bigint primary key, form_id {id}, gender char(3), faculty varchar(50), admission_year smallint,
            submitted_at {zoneless} null, withdrawn_at {zoned} null);
        create index by_form on application (form_id)"
    ));
}

/// The URL of a user who may only select.
fn reader_of(url: &str) -> String {
    let (user, name) = (format!("u{}", unique()), url.rsplit('/').next().unwrap());
    match &url[..5] {
        "postg" => sql(url, &format!("create user {user}; grant select on all tables in schema public to {user}")),
        "mysql" => sql(url, &format!("create user {user}; grant select on {name}.* to {user}")),
        _ => return url.into(),
    };
    url.replace("postgres@", &format!("{user}@")).replace("root@", &format!("{user}@"))
}

/// `stored` is the id as SQL. None of `others` may find it.
fn reads(url: &str, types: [&str; 4], (id, stored): (&str, &str), others: &[&str]) {
    create_tables(url, types);
    sql(url, &format!(
        "insert into hotel values ({stored}, '한옥', 'ACTIVE', 99.50, '2026-08-01 00:00:00');
        insert into form values ({stored}, 'Club', '2026-08-24 15:00:00');
        insert into application values (1, {stored}, '여', 'Arts', 2025, '2026-08-25 15:00:00', null),
            (2, {stored}, 'M', null, null, '2026-08-25 14:59:59', '2026-08-26 00:00:00'), (3, {stored}, 'M', null, null, null, null)"
    ));
    let mut stack = Stack::offline(settings(&reader_of(url)));
    stack.replay(&others.iter().chain([&id]).map(|id| reservation(id, id, *NOW)).collect::<Vec<_>>());
    let _api = stack.start("serve");
    let item = json!({ "rank": 1, "accommodationId": id, "score": 1, "previousRank": null, "region": null, "name": "한옥", "price": 99.5, "imageUrl": null, "address": null });
    assert_eq!(stack.api.get(&popular(""))["items"], json!([item]), "{types:?}");
    let results = stack.api.get(&format!("admin/forms/{id}/statistics"))["results"].take();
    let keys: Vec<Value> = results.as_array().unwrap().iter().map(|result| each(&result["buckets"], "key")).collect();
    assert_eq!(json!(keys), json!([["FEMALE"], ["Arts"], ["2025"], ["2026-08-25", "2026-08-26"]]));
    for other in others {
        assert_eq!(stack.api.reply(&format!("forms/{other}/statistics")).unwrap().status, 404, "{other}");
    }
    assert_eq!(stack.api.get("admin/forms")["forms"][0]["opensAt"], "2026-08-25T00:00:00+09:00");
    assert_eq!(stack.api.get(&format!("admin/forms?after={id}"))["forms"], json!([]));
    stack.redis.kill();
    assert_eq!(stack.api.until(&popular(""), "/source", "fallback")["items"][0]["accommodationId"], id);
}

const UUID: (&str, &str) = ("123e4567-e89b-12d3-a456-426614174000", "'123e4567-e89b-12d3-a456-426614174000'");
const NOT_SEVEN: [&str; 4] = ["7abc", "07", "7.0", "99999999999999999999999999999999999999999"];

#[test]
fn postgres_with_integer_text_and_uuid_ids() {
    for (id_type, id, others) in
        [("int", ("7", "7"), &NOT_SEVEN[..]), ("char(8)", ("ab", "'ab'"), &["AB"]), ("uuid", UUID, &["7"])]
    {
        let url = postgres_database();
        sql(&url, "create type state as enum ('ACTIVE', 'CLOSED')");
        reads(&url, [id_type, "state", "timestamptz", "timestamp"], id, others);
    }
}

#[test]
fn sqlite_with_integer_and_text_ids() {
    for (id_type, id, others) in [("integer", ("7", "7"), &NOT_SEVEN[..]), ("text", ("7", "'7'"), &NOT_SEVEN[..])] {
        let dir = tempfile::tempdir().unwrap();
        reads(
            &format!("sqlite://{}/theirs.db?mode=rwc", dir.path().display()),
            [id_type, "text", "text", "datetime"],
            id,
            others,
        );
    }
}

#[test]
#[ignore = "needs scripts/test --full"]
fn mariadb_with_integer_unsigned_text_and_uuid_ids() {
    let largest = ("18446744073709551615", "18446744073709551615");
    for (id_type, id, others) in [
        ("int", ("7", "7"), &NOT_SEVEN[..]),
        ("bigint unsigned", largest, &["18446744073709551614", "-1"]),
        ("varchar(20)", ("ab", "'ab'"), &["AB", "0"]),
        ("varchar(20) collate utf8mb4_bin", ("abcdefghijklmnop", "'abcdefghijklmnop'"), &["0"]),
        ("uuid", UUID, &["7"]),
        ("binary(16)", (UUID.0, "x'123e4567e89b12d3a456426614174000'"), &["7"]),
    ] {
        reads(&mariadb_database(), [id_type, "enum('CLOSED', 'ACTIVE')", "timestamp(6)", "datetime(6)"], id, others);
    }
}

#[test]
#[ignore = "needs scripts/test --full"]
fn one_form_of_a_million_applications_is_read_through_the_index() {
    let postgres = postgres_database();
    let name = postgres.rsplit('/').next().unwrap();
    let mariadb = mariadb_database();
    let fill = |numbers: &str| {
        format!(
            "insert into application (id, form_id, submitted_at) select seq, seq % 5000, '2026-08-25' from {numbers}"
        )
    };
    for (url, numbers, analyze) in [
        (&postgres, "generate_series(1, 1000000) seq", "analyze"),
        (&mariadb, "seq_1_to_1000000", "analyze table application"),
    ] {
        create_tables(url, ["int", "text", "timestamp", "timestamp"]);
        sql(url, &format!("{}; {analyze}", fill(numbers)));
    }
    let read = |url: &str| {
        let stack = Stack::offline(settings(url));
        let api = stack.start("serve");
        assert_eq!(stack.api.get("forms/7/statistics")["totalApplicants"], 200);
        api
    };
    // Each server says which statement tallyd really sent, and then explains that.
    let _connected = read(&postgres);
    let sent = sql(
        &postgres,
        &format!(
            "select query from pg_stat_activity where datname = '{name}' and query like '%q.form_id in%' and pid <> pg_backend_pid()"
        ),
    );
    let plan = sql(&postgres, &format!("prepare sent (bigint) as {}; explain execute sent (7)", sent[0][0]));
    contains(&format!("{plan:?}"), "by_form").unwrap();

    sql(&mariadb, "set global log_output = 'TABLE', general_log = 1");
    read(&mariadb);
    let log = "set global general_log = 0; select argument from mysql.general_log where command_type = 'Execute' and argument like '%q.form_id in (7)'";
    let plan = sql(&mariadb, &format!("explain format=json {}", sql(&mariadb, log)[0][0]));
    contains(&plan[0][0], r#""key": "by_form""#).unwrap();
}

#[test]
fn a_query_that_will_not_do_is_named_at_start() {
    let url = postgres_database();
    create_tables(&url, ["int", "text", "timestamp", "timestamp"]);
    let mut stack = Stack::offline(settings(&url));
    for (query, cause) in
        [("select id, title, opens_at from form", "has no column closes_at"), ("select * from nowhere", "nowhere")]
    {
        stack.configure(json!({ "database": { "queries": { "forms": query } } }));
        stack.cli("serve").exits(2).says("database.queries.forms").says(cause);
    }
}

#[test]
fn an_event_published_just_before_its_row_commits_leaves_no_stale_entry() {
    let url = postgres_database();
    create_tables(&url, ["int", "text", "timestamp", "timestamp"]);
    sql(&url, "insert into form values (7, null, null); insert into hotel values (1, 'Old', 'ACTIVE', null, null)");
    let mut stack = Stack::new(settings(&reader_of(&url)));
    stack.configure(json!({ "ranking": { "cache_ttl": "1h" } }));
    let _tallyd = stack.start("run");
    stack.replay(&[reservation(1, 1, *NOW)]);
    stack.catches_up();
    let computations = || {
        stack.api.get(&popular(""));
        stack.api.get("forms/7/statistics");
        stack.api.metric(&["cache_requests_total", "miss"])
    };
    assert_eq!(computations(), 2.0);
    stack.send(&[
        json!({ "type": "application.submitted", "formId": 7 }),
        json!({ "type": "accommodation.changed", "accommodationId": 1 }),
    ]);
    eventually(|| same(computations() >= 4.0, true));
    sql(
        &url,
        "insert into application (id, form_id, submitted_at) values (1, 7, now()); update hotel set name = 'New'",
    );
    stack.api.until("forms/7/statistics", "/totalApplicants", 1);
    stack.api.until(&popular(""), "/items/0/name", "New");
    stack.catches_up();
}

#[test]
fn regions_and_standings_come_from_the_query_and_a_change_costs_no_scan() {
    let url = postgres_database();
    sql(
        &url,
        "create table hotel (id int primary key, status text, area text);
        insert into hotel select n, 'CLOSED', 'Seoul' from generate_series(10000, 29999) n;
        update hotel set status = 'ACTIVE' where id in (10001, 10002, 20000, 29000);
        update hotel set area = 'Jeju' where id in (10000, 10001, 20000)",
    );
    let query = "select id, 'Hotel' as name, status, area as region, null as image_url, null as price, null as address, null as created_at from hotel";
    let database = json!({ "url": reader_of(&url), "mode": "external", "queries": { "accommodations": query } });
    let stack = Stack::new(json!({ "features": ["ranking"], "database": database, "ranking": { "cache_ttl": "1h" } }));
    let mut events: Vec<Value> = (10_000..30_000).map(|id| reservation(id, id, *NOW)).collect();
    events.push(reservation("yesterday", 10_001, *NOW - DAY));
    stack.replay(&events);
    let _tallyd = stack.start("run");
    stack.catches_up();
    let standing = |id: u32| format!("accommodations/{id}/standing?date={}&region=Jeju", day(*NOW));
    let items = stack.api.until(&popular("&offset=1"), "/items/2/accommodationId", "10001")["items"].take();
    assert_eq!(
        json!(["rank", "region", "previousRank"].map(|field| each(&items, field))),
        json!([[2, 3, 4], ["Jeju", "Seoul", "Jeju"], [null, null, 1]])
    );
    let answer = stack.api.get(&standing(10_001));
    assert_eq!(
        json!([answer["rank"], answer["previousRank"], answer["total"], answer["truncated"]]),
        json!([2, 1, 2, false])
    );

    let before = stack.api.metric(&["database_queries_total"]);
    sql(&url, "update hotel set status = 'ACTIVE' where id = 10000");
    stack.send(&[json!({ "type": "accommodation.changed", "accommodationId": 10_000 })]);
    stack.api.until(&standing(10_000), "/rank", 3);
    // The eviction is repeated after 3 s.
    pause(3700);
    assert_eq!(stack.api.get(&standing(10_000))["total"], 3);
    let queries = stack.api.metric(&["database_queries_total"]) - before;
    assert!((1.0..=4.0).contains(&queries), "{queries} queries");
}

fn hotels(url: &str, query: &str) -> Stack {
    Stack::offline(json!({ "database": { "url": url, "mode": "external", "queries": { "accommodations": query } } }))
}

#[test]
fn postgres_s_money_is_a_price() {
    let query = "select 1 as id, 'Inn' as name, 'ACTIVE' as status, null as image_url, 1234.5::money as price, null as address, now() as created_at";
    let stack = hotels(&postgres_database(), query);
    stack.replay(&[reservation(1, 1, *NOW)]);
    let _api = stack.start("serve");
    assert_eq!(stack.api.get(&popular(""))["items"][0]["price"], 1234.5);
}

#[test]
#[ignore = "needs scripts/test --full"]
fn mariadb_finds_no_id_outside_a_column_s_character_set_and_ends_a_query_that_is_given_up() {
    let url = mariadb_database();
    reads(&url, ["varchar(20) character set latin1", "text", "datetime", "datetime"], ("ab", "'ab'"), &["%ED%95%9C"]);
    let mut stack = Stack::offline(settings(&url));
    let slow =
        "select id, title, opens_at, null as closes_at from form where title <> benchmark(1000000000, md5(title))";
    stack.configure(json!({ "database": { "queries": { "forms": slow } } }));
    stack.replay(&["ab", "한옥", "😀"].map(|id| reservation(id, id, *NOW)));
    let _api = stack.start("serve");
    assert_eq!(each(&stack.api.get(&popular(""))["items"], "accommodationId"), json!(["ab"]));
    stack.api.reply("forms/ab/statistics").unwrap();
    let running =
        "select id from information_schema.processlist where info like '%benchmark(1%' and id <> connection_id()";
    within(10, || same(sql(&url, running).len(), 0));
}
