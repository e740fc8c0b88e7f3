//! Tables in which an order takes several rows, and only the first row has the order's own cells.

use crate::harness::events::*;
use crate::harness::*;

const HEADER: &str = "order,v,at,status,country,sku,n";

/// `flat` reads each row as a record, and `nested` reads an order's rows as one record.
fn tables() -> Stack {
    let common = json!({
        "id": "/order", "version": "/v", "time": "/at", "segments": { "country": "/country" },
        "where": { "/status": "paid" }, "retract": { "/status": "refunded" },
    });
    Stack::ranking_files(json!({
        "flat": with(common.clone(), json!({ "item": "/sku", "weight": "/n" })),
        "nested": with(common, json!({ "lines": "/line_items", "item": "line:/sku", "weight": "line:/n" })),
    }))
}

/// With the present time in place of `NOW`.
fn table(header: &str, rows: &[&str]) -> String {
    format!("{header}\n{}\n", rows.join("\n")).replace("NOW", &NOW.to_string())
}

#[track_caller]
fn top(stack: &Stack, ranking: &str, table: &str) -> String {
    stack.write("tried.csv", table);
    let report = stack.cli(&format!("replay tried.csv --ranking {ranking} --dry-run --json")).rejects_nothing();
    listing(&report["rankings"][0]["top"])
}

#[test]
fn a_later_row_of_an_order_takes_its_empty_cells_from_the_first() {
    let stack = tables();
    let rows = [
        "#1,1,NOW,paid,FR,mug,1",
        "#1,,,,,rug,2",
        "#1,,,,DE,lamp,4",
        "#1,,,,,vase,8",
        "#2,1,NOW,pending,FR,mug,100",
        "#2,,,,,rug,100",
        "#3,1,NOW,refunded,FR,mug,100",
        "#3,,,,,rug,100",
        "#4,1,NOW,paid,,desk,16",
        "#4,,,,,sofa,32",
    ];
    stack.write("orders.csv", table(HEADER, &rows));
    let report = stack.cli("replay orders.csv --ranking flat --ranking nested --json").exits(0).json();
    assert_eq!(report["read"], rows.len());

    let _api = stack.start("serve");
    for name in ["flat", "nested"] {
        stack.shows(&board(name, ""), "sofa=32 desk=16 vase=8 lamp=4 rug=2 mug=1");
    }
    stack.shows(&board("flat", "&segment=country:FR"), "vase=8 rug=2 mug=1");
    stack.shows(&board("flat", "&segment=country:DE"), "lamp=4");
}

#[test]
fn only_with_lines_may_a_product_stand_twice_in_an_order() {
    let stack = tables();
    let twice = table(HEADER, &["#1,1,NOW,paid,FR,mug,2", "#1,,,,,rug,1", "#1,1,NOW,paid,FR,mug,3"]);
    assert_eq!(top(&stack, "nested", &twice), "mug=5 rug=1");
    assert_eq!(top(&stack, "flat", &twice), "mug=3 rug=1");
}

#[test]
fn another_id_version_or_status_begins_another_record() {
    let stack = tables();
    let revised = table(HEADER, &["#1,1,NOW,paid,FR,mug,9", "#1,2,NOW,paid,FR,rug,2", "#1,,,,,lamp,1"]);
    for name in ["flat", "nested"] {
        assert_eq!(top(&stack, name, &revised), "rug=2 lamp=1", "{name}");
    }
    for status in ["refunded", "voided"] {
        let ended = table(HEADER, &["#1,1,NOW,paid,FR,mug,2", &format!("#1,1,NOW,{status},FR,mug,2")]);
        assert_eq!(top(&stack, "nested", &ended), "", "{status}");
    }

    // The last row has no status, since its order's first row is not adjacent.
    let parted = table(HEADER, &["#1,1,NOW,paid,FR,mug,2", "#2,1,NOW,paid,FR,rug,1", "#1,,,,,lamp,9"]);
    for name in ["flat", "nested"] {
        assert_eq!(top(&stack, name, &parted), "mug=2 rug=1", "{name}");
    }
}

#[test]
fn a_row_whose_cell_holds_the_array_of_lines_is_a_record_by_itself() {
    let rows = [
        r##"#1,1,NOW,paid,FR,"[{""sku"":""mug"",""n"":9}]""##,
        r##"#1,1,NOW,paid,FR,"[{""sku"":""rug"",""n"":2},{""sku"":""lamp"",""n"":1}]""##,
    ];
    assert_eq!(top(&tables(), "nested", &table("order,v,at,status,country,line_items", &rows)), "rug=2 lamp=1");
}

#[test]
fn a_cell_that_holds_a_json_array_is_an_array_in_a_condition() {
    let rows = [r##"#1,1,NOW,"[""new"",""paid""]",FR,mug,1"##, r##"#2,1,NOW,"[""new""]",FR,rug,1"##];
    assert_eq!(top(&tables(), "flat", &table(HEADER, &rows)), "mug=1");
}

#[test]
fn rows_of_change_data_take_nothing_from_each_other() {
    let mut stack = tables();
    stack.configure(json!({
        "rankings": { "flat": { "topics": ["rows"] } },
        "mappings": { "rows": { "envelope": "upsert" } },
    }));
    let rows = ["#1,1,NOW,paid,FR,mug,2", "#1,1,NOW,,FR,mug,2", "#2,1,NOW,paid,FR,rug,1"];
    assert_eq!(top(&stack, "flat", &table(HEADER, &rows)), "rug=1");
}

/// A file is read in blocks, one of which would end with row 16,384.
#[test]
fn an_order_stays_whole_wherever_its_rows_lie_in_a_long_file() {
    let stack = tables();
    let mut rows = Vec::from_iter((1..16_381).map(|n| format!("#{n},1,NOW,paid,DE,filler,1")));
    rows.push("#long,1,NOW,paid,FR,s1,1".into());
    rows.extend((2..=8).map(|n| format!("#long,,,,,s{n},{n}")));
    rows.push("#last,1,NOW,paid,DE,filler,1".into());
    stack.write("long.csv", table(HEADER, &Vec::from_iter(rows.iter().map(String::as_str))));
    let report = stack.cli("replay long.csv --ranking flat --ranking nested --json").exits(0).json();
    assert_eq!(report["read"], rows.len());

    let _api = stack.start("serve");
    for name in ["flat", "nested"] {
        stack.shows(&board(name, "&segment=country:FR"), "s8=8 s7=7 s6=6 s5=5 s4=4 s3=3 s2=2 s1=1");
        stack.shows(&board(name, "&segment=country:DE"), "filler=16381");
    }
}

#[test]
fn the_rejects_hold_the_rows_that_a_mended_order_needs() {
    let stack = tables();
    let rows = ["#1,1,NOW,paid,FR,mug,1", "#1,,,,,rug,2", "#1,,,,,lamp,many", "#2,1,NOW,paid,FR,vase,8"];
    stack.write("orders.csv", table(HEADER, &rows));
    let _api = stack.start("serve");

    let cases = [("nested", 3, &rows[..3], "vase=8"), ("flat", 1, &[rows[0], rows[2]][..], "vase=8 rug=2 mug=1")];
    for (name, rejected, saved, counted) in cases {
        let report =
            stack.cli(&format!("replay orders.csv --ranking {name} --rejects {name}.csv --json")).exits(3).json();
        assert_eq!(json!([report["read"], report["applied"], report["rejected"]]), json!([4, 4 - rejected, rejected]));
        stack.shows(&board(name, ""), counted);

        let rejects = stack.read(&format!("{name}.csv"));
        assert_eq!(rejects, format!("\u{feff}{}", table(HEADER, saved)), "{name}");
        stack.write("mended.csv", rejects.replace("many", "4"));
        stack.cli(&format!("replay mended.csv --ranking {name}")).exits(0);
        stack.shows(&board(name, "&segment=country:FR"), "vase=8 lamp=4 rug=2 mug=1");
    }
}

#[test]
fn an_order_that_a_file_ended_in_gains_its_rows_when_the_file_has_grown() {
    let stack = tables();
    let rows = ["#1,1,NOW,paid,FR,mug,1", "#1,,,,,rug,2"];
    for count in [1, 2, 1] {
        stack.write("orders.csv", table(HEADER, &rows[..count]));
        stack.cli("replay orders.csv --ranking nested").exits(0);
    }
    let _api = stack.start("serve");
    stack.shows(&board("nested", ""), "rug=2 mug=1");
}

#[test]
fn a_row_that_is_marked_as_deleted_is_no_further_line() {
    let rows = ["#1,1,NOW,paid,FR,mug,1,false", "#1,1,NOW,paid,FR,mug,1,true", "#2,1,NOW,paid,FR,rug,2,false"];
    assert_eq!(top(&tables(), "nested", &table(&format!("{HEADER},__deleted"), &rows)), "rug=2");
}

#[test]
fn a_rejected_row_that_needs_nothing_of_the_first_row_is_saved_alone() {
    let stack = tables();
    let rows = ["#1,1,NOW,paid,FR,mug,1", "#1,1,NOW,paid,FR,lamp,many"];
    stack.write("orders.csv", table(HEADER, &rows));
    stack.cli("replay orders.csv --ranking flat --rejects bad.csv").exits(3);
    assert_eq!(stack.read("bad.csv"), format!("\u{feff}{}", table(HEADER, &rows[1..])));
}
