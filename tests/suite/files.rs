use std::io::Write;

use crate::harness::*;

const CLEAN: &str =
    "route,durationMs,occurredAt,status\n/방,12.5,2026-08-26 10:00:00,200\n\"/a,b;c\",7,2026-08-26 10:00:01,\n";

/// What a dry run decodes, and the rest of its report.
fn read(stack: &Stack, bytes: impl AsRef<[u8]>, options: &str) -> Output {
    stack.write("FILE.Dat", bytes);
    stack.cli(format!("replay FILE.Dat --dry-run --json {options}").trim())
}

fn stack() -> Stack {
    Stack::offline(json!({ "latency": { "retention_days": 30_000 } }))
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

#[test]
fn files_as_people_save_them_read_as_the_clean_one() {
    let stack = stack();
    let expected = read(&stack, CLEAN, "--type request.timed").exits(0).json();
    assert_eq!(
        [&expected["applied"], &expected["preview"][0]["occurredAt"]],
        [&json!(2), &json!("2026-08-26T01:00:00Z")]
    );
    let events = expected["preview"].as_array().unwrap();
    let forms: [Vec<u8>; 13] = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into(),
        CLEAN.replace('\n', "\r").into(),
        utf16(CLEAN, u16::to_le_bytes),
        utf16(CLEAN, u16::to_be_bytes),
        gzip(CLEAN.trim().as_bytes()),
        "[Export], August\nsep=;\n\nNote;Occurred At;DURATION_MS; Route ;status\n;;;;\n\"x\ny\";2026. 8. 26. 오전 10:00;12,5;/방;200.0\n\n;2026/08/26 10:00:01;7;\"/a,b;c\";NULL\n".into(),
        "route\tduration_ms\toccurred_at\tstatus\n/방\t12.5\t1787706000\t200\n/a,b;c\t7\t1787706001000\t\\N\n".into(),
        CLEAN.replace("200\n", "200\nroute,durationMs,occurredAt,status\n").into(),
        format!("\u{feff}\n{}\r\n\r\n{}", events[0], events[1]).into(),
        json!(events).to_string().into(),
        serde_json::to_string_pretty(events).unwrap().into(),
        format!("{:#}\n{:#}\n", events[0], events[1]).into(),
        gzip(&utf16(&json!(events).to_string(), u16::to_le_bytes)),
    ];
    for form in forms {
        assert_eq!(
            read(&stack, &form, "--type request.timed").exits(0).json(),
            expected,
            "{}",
            String::from_utf8_lossy(&form)
        );
    }
    let korean = encoding_rs::EUC_KR.encode(CLEAN).0;
    read(&stack, &korean, "--type request.timed").exits(1).says("line 2").says("--encoding");
    assert_eq!(read(&stack, &korean, "--type request.timed --encoding CP949").exits(0).json(), expected);
}

#[test]
fn what_is_ambiguous_or_broken_is_refused_with_its_line_and_cause() {
    let stack = stack();
    let row = |row: &str| format!("Title\r\n\r\nroute,durationMs,occurredAt\r\n\r\n/ok,1,2026-08-26\r\n{row}");
    for (text, cause) in [
        (row("/a,\"1,234\",2026-08-26\r\n"), "line 6: durationMs: is ambiguous"),
        (row("/a,1,03/04/2026\r\n"), "time_format"),
        (row("/a,1,1.78771E+12\r\n"), "line 6: occurredAt: was rounded"),
        (row("/a,1,234,2026-08-26\r\n"), "line 6: the row has more cells"),
        (row("\"/a,1,2026-08-26\r\n/b,1,2026-08-26\r\n"), "line 6: a quote is left open"),
        (row("/a,1,2026-08-26,\r\n"), "line 6: the row has more cells"),
        (row("/a,\"1,2026-08-26\r\n/b,1\",2026-08-26\r\n"), "line 6: a quote is left open"),
        ("route;durationMs;occurredAt\n/a;1,5;2026-08-26\n/a;1.234;2026-08-26\n".into(), "may mark thousands"),
        (
            format!("type,{}", CLEAN.replacen('\n', "\nrequest.timed,", 1).replace("\n\"", "\nform.changed,\"")),
            "is form.changed",
        ),
        (row("/a,1"), "line 6: the file ends in the middle"),
    ] {
        assert_eq!(read(&stack, text, "--type request.timed").exits(3).says(cause).json()["applied"], 1);
    }
    read(&stack, "reservation_id\n1.23E+17\n", "--type reservation.cancelled")
        .exits(3)
        .says("reservationId: was rounded");
    read(&stack, "reservation_id\n1.000\n", "--type reservation.cancelled").exits(3).says("thousands");
    read(&stack, format!("{CLEAN}durationMs,route,occurredAt\n"), "--type request.timed")
        .exits(1)
        .says("line 4 is a header");
    read(&stack, &CLEAN.as_bytes()[..37], "--type request.timed").exits(3).says("ends in the middle");
    read(&stack, CLEAN, "--type request.timed --encoding cp949")
        .exits(3)
        .says("line 2: the line is not in the encoding");
    read(&stack, "a,b\n1,2\n", "--type request.timed").exits(1).says("route or path, durationMs, occurredAt");
    read(&stack, CLEAN, "").exits(1).says("--type");
    read(&stack, CLEAN.replace("status", "Route"), "--type request.timed").exits(1).says("two columns");
    read(&stack, b"PK\x03\x04xlsx", "").exits(1).says("save it as CSV");
    read(&stack, &gzip(CLEAN.as_bytes())[..60], "--type request.timed").exits(1).says("FILE.Dat");

    let good = r#"{"type":"reservation.cancelled","reservationId":1}"#;
    for (text, cause) in [
        (format!("not json\n{good}\n"), "line 1: the record is not JSON"),
        (format!("{{\"a\":\"{}\"}}\n{good}\n", "x".repeat(3 << 20)), "line 1: the record is over 1 MiB"),
        (format!("[\n{good},\n7]"), "line 3: the record is not a JSON object"),
        (format!("[\n{good},\n"), "ends in the middle"),
    ] {
        assert_eq!(read(&stack, text, "").exits(3).says(cause).json()["applied"], 1);
    }
    assert_eq!(read(&stack, "", "").exits(0).json()["read"], 0);
    assert_eq!(stack.redis.keys("*"), [""; 0], "a dry run stores nothing");
}

#[test]
fn a_late_decimal_comma_makes_the_points_before_it_ambiguous() {
    let stack = stack();
    let table = |numbers: [&str; 4]| {
        format!("route;durationMs;occurredAt\n{}", numbers.map(|number| format!("/a;{number};2026-08-26\n")).concat())
    };
    let output = read(&stack, table(["7", "1.234", "2.000", "12,5"]), "--type request.timed").exits(3);
    assert_eq!(output.says("line 3: durationMs: is ambiguous").says("line 4: durationMs").json()["applied"], 2);
    for numbers in [["7", "1.234", "2.000", "12.5"], ["7", "1.23", "0.234", "12,5"]] {
        let output = read(&stack, table(numbers), "--type request.timed").exits(0);
        assert_eq!(output.json()["applied"], 4);
    }
}

#[test]
fn quotes_that_quote_nothing_are_text_and_a_mapping_s_missing_column_is_named() {
    let mut stack = stack();
    stack.configure(json!({ "mappings": { "m": { "type": "request.timed", "fields": { "status": "code" } } } }));
    let rows = ["\"late", "TV 55\"", "\"Best\" Inn", "\"a \"\"b\"\"\"", "=\"007\"", " \"c\""]
        .map(|route| format!("{route}\t1\t2026-08-26\n"));
    for (rows, routes) in rows.chunks(3).zip([["\"late", "TV 55\"", "\"Best\" Inn"], ["a \"b\"", "007", "c"]]) {
        let output = read(&stack, format!("route\tdurationMs\toccurredAt\n{}", rows.concat()), "--mapping m").exits(0);
        assert_eq!(
            each(&output.says("no column that the settings name for status").json()["preview"], "route"),
            json!(routes)
        );
    }
}
