//! Which record is later in the log: in a partition, between partitions, and among files.

use crate::harness::events::*;
use crate::harness::*;

const RANKINGS: [&str; 2] = ["by-log", "by-tie"];

/// In both rankings, the record that is latest in the log is the whole state of its id.
fn declarations() -> Value {
    json!({
        "by-log": { "id": "/id", "version": "log:", "item": "/sku", "segments": { "id": "/id" } },
        "by-tie": { "id": "/id", "version": "/v", "lines": "/items", "item": "line:", "segments": { "id": "/id" } },
    })
}

fn order(id: &str, sku: &str) -> Value {
    sale(sku, json!({ "id": id, "v": 1, "items": [sku] }))
}

#[track_caller]
fn counts_for(stack: &Stack, id: &str, sku: &str) {
    for name in RANKINGS {
        stack.shows(&board(name, &format!("&segment=id:{id}")), &format!("{sku}=1"));
    }
}

#[track_caller]
fn replay(stack: &Stack, arguments: &str) {
    stack.cli(&format!("replay {arguments} --ranking by-log --ranking by-tie")).exits(0);
}

#[test]
fn offsets_decide_in_a_partition_and_the_greatest_timestamps_so_far_between_partitions() {
    let stack = Stack::ranking_orders(declarations());
    let record = |partition: i32, second: i64, id: &str, sku: &str| {
        Record::of(&order(id, sku)).partition(partition).timestamp(*NOW - HOUR + second)
    };
    stack.produce(
        "orders",
        &[
            record(0, 10, "offset", "loser"),
            record(0, 5, "offset", "winner"),
            record(0, 100, "down", "winner"),
            record(0, 20, "carried", "winner"),
            record(0, 110, "up", "loser"),
            record(1, 40, "down", "loser"),
            record(1, 50, "carried", "loser"),
            record(1, 200, "up", "winner"),
            record(2, 300, "tie", "two"),
            record(3, 300, "tie", "three"),
            record(3, 300, "second-tie", "three"),
        ],
    );
    let mut tallyd = stack.start("run");
    stack.catches_up();
    tallyd.stop(libc::SIGTERM);

    // Partition 1 had seen the second 200 before the restart.
    let later =
        [record(1, 1, "restart", "winner"), record(0, 150, "restart", "loser"), record(2, 300, "second-tie", "two")];
    stack.produce("orders", &later);
    let _tallyd = stack.start("run");
    stack.catches_up();
    let tie_winner = eventually(|| {
        let answer = stack.explain("by-log", "tie");
        answer["item"].as_str().map(str::to_owned).ok_or_else(|| answer.to_string())
    });
    let check = || {
        for id in ["offset", "down", "up", "carried", "restart"] {
            counts_for(&stack, id, "winner");
        }
        counts_for(&stack, "tie", &tie_winner);
        counts_for(&stack, "second-tie", &tie_winner);
    };
    check();

    // The stray id shows when the rebuilt boards are served.
    stack.replay_into("by-log by-tie", &[order("stray", "stray")]).exits(0);
    counts_for(&stack, "stray", "stray");
    stack.cli("replay --rebuild --yes").exits(0);
    for name in RANKINGS {
        stack.shows(&board(name, "&segment=id:stray"), "");
    }
    check();
}

#[test]
fn any_record_from_kafka_is_later_than_any_from_a_file() {
    let stack = Stack::ranking_orders(declarations());
    let from_kafka = |id: &str| Record::of(&order(id, "kafka")).timestamp(*NOW - 2 * DAY);
    stack.produce("orders", &[from_kafka("kafka-first")]);
    let _tallyd = stack.start("run");
    counts_for(&stack, "kafka-first", "kafka");

    stack.write("export", lines(&["kafka-first", "file-first", "file-only"].map(|id| order(id, "file"))));
    replay(&stack, "export");
    counts_for(&stack, "file-first", "file");
    stack.produce("orders", &[from_kafka("file-first")]);
    for name in RANKINGS {
        stack.shows(&board(name, ""), "kafka=2 file=1");
    }

    stack.write("more", lines(&[order("more", "more"), order("file-first", "more")]));
    replay(&stack, "--rebuild export more");
    for name in RANKINGS {
        stack.shows(&board(name, ""), "kafka=2 more=1 file=1");
    }
}

#[test]
fn a_file_keeps_the_place_of_its_first_replay_until_a_rebuild_names_another_order() {
    let stack = Stack::ranking_files(declarations());
    let mut old = vec![order("both", "old"), order("own", "upper"), order("own", "lower")];
    stack.write("z-old", lines(&old));
    stack.write("a-new", lines(&[order("both", "new"), order("second", "new")]));
    stack.write("newest", lines(&[order("second", "newest")]));
    replay(&stack, "z-old");
    replay(&stack, "a-new newest");
    let _api = stack.start("serve");
    counts_for(&stack, "both", "new");
    counts_for(&stack, "own", "lower");
    counts_for(&stack, "second", "newest");

    stack.write("renamed", lines(&old));
    replay(&stack, "z-old renamed a-new");
    old.extend([order("both", "appended"), order("own", "appended")]);
    stack.write("grown", lines(&old));
    replay(&stack, "grown");
    counts_for(&stack, "own", "appended");
    for name in RANKINGS {
        stack.shows(&board(name, ""), "newest=1 new=1 appended=1");
    }

    replay(&stack, "--rebuild --yes newest a-new grown");
    counts_for(&stack, "both", "appended");
    counts_for(&stack, "second", "new");

    // The files keep the places that the rebuild gave them, and a new file comes after them.
    stack.write("last", lines(&[order("own", "last")]));
    replay(&stack, "last newest grown a-new");
    for name in RANKINGS {
        stack.shows(&board(name, ""), "new=1 last=1 appended=1");
    }
}

#[test]
fn a_rebuild_of_some_days_leaves_the_files_in_their_places() {
    let stack = Stack::ranking_files(declarations());
    let earlier = |sku: &str| with(order("early", sku), json!({ "occurredAt": *NOW - 14 * DAY }));
    stack.write("first", lines(&[earlier("old")]));
    stack.write("second", lines(&[earlier("new")]));
    replay(&stack, "first second");

    replay(&stack, &format!("--rebuild --since {} first second", day(*NOW)));
    replay(&stack, "first");
    let _api = stack.start("serve");
    for name in RANKINGS {
        stack.shows(&board_at(name, *NOW - 14 * DAY, ""), "new=1");
    }
}
