//! Replays of files without ids that run at the same time.

use crate::harness::events::*;
use crate::harness::*;
use crate::overlaps::{ALL, viewed, views};

/// A store that lists the file `first`.
fn fed_views() -> Stack {
    let stack = views();
    stack.write("first", lines(&viewed("first", &[20])));
    stack.cli("replay first --ranking r").exits(0);
    stack
}

/// Returns once each replay has read the list of files, and waits at its first commit.
fn start_held<const N: usize>(stack: &Stack, arguments: [&str; N]) -> [Process; N] {
    stack.redis.run(&["SET", &stack.key("{rankings:r}:hold"), "a rebuild"]);
    let replays = arguments.map(|arguments| stack.spawn(&format!("replay {arguments} --ranking r")));
    for _ in 0..2 {
        eventually(|| same(stack.redis.get::<String>(&["CLIENT", "LIST"]).matches("cmd=evalsha").count() >= N, true));
        pause(300);
    }
    replays
}

fn release(stack: &Stack) {
    stack.redis.run(&["DEL", &stack.key("{rankings:r}:hold")]);
}

#[test]
fn of_two_files_that_overlap_only_one_counts() {
    let stack = fed_views();
    stack.write("rising", lines(&viewed("a", &[9, 8, 7])));
    stack.write("falling", lines(&viewed("a", &[7, 8, 9])));
    stack.write("apart", lines(&viewed("b", &[3, 2])));
    let mut replays = start_held(&stack, ["rising", "falling", "apart"]);
    release(&stack);

    let mut exits = replays.each_mut().map(|replay| replay.exit_code_within(60));
    exits[..2].sort();
    assert_eq!(exits, [Some(0), Some(1), Some(0)]);
    contains(&(replays[0].log() + &replays[1].log()), "3 new records without ids lie within").unwrap();
    let _tallyd = stack.start("run");
    stack.shows(ALL, "a=3 b=2 first=1");
}

#[test]
fn copies_of_one_file_count_once_and_are_listed_once() {
    let stack = fed_views();
    stack.write("short", lines(&viewed("a", &[9, 8])));
    stack.write("grown", lines(&viewed("a", &[9, 8, 7])));
    let [mut short, mut grown, mut again] = start_held(&stack, ["short", "grown", "grown"]);
    short.signal(libc::SIGSTOP);
    release(&stack);
    grown.succeeds_within(60).and(again.succeeds_within(60)).unwrap();
    short.signal(libc::SIGCONT);
    short.succeeds_within(60).unwrap();

    let listed: Vec<String> = stack.redis.get(&["HVALS", &stack.key("{rankings:r}:fed-files")]);
    assert!(listed.len() == 2 && listed.iter().all(|file| file.contains(r#""isAdded":false"#)), "{listed:?}");
    stack.cli("replay --rebuild first --ranking r").exits(1).says("was fed grown");
    let _tallyd = stack.start("run");
    stack.shows(ALL, "a=3 first=1");
}

#[test]
fn a_rebuild_keeps_the_dates_of_each_replay() {
    let stack = views();
    stack.write("f", lines(&viewed("a", &[9, 7, 5])));
    let only = |days_ago: i64| format!("f --since {0} --until {0}", day(*NOW - days_ago * DAY));
    stack.cli(&format!("replay {} --ranking r", only(9))).exits(0);
    let replays = start_held(&stack, [&only(7), &only(5)]);
    release(&stack);
    for mut replay in replays {
        replay.succeeds_within(60).unwrap();
    }

    stack.cli("replay --rebuild f --ranking r --yes").exits(0);
    let _tallyd = stack.start("run");
    stack.shows(ALL, "a=3");
}

#[test]
fn a_file_is_refused_if_another_with_its_start_has_come_meanwhile() {
    let stack = fed_views();
    let start = lines(&viewed("first", &[20]));
    stack.write("apart", lines(&viewed("b", &[3, 2])));
    stack.write("exported", format!("{start}{}", lines(&viewed("a", &[19, 18, 17]))));
    stack.write("edited", format!("{start}{}", lines(&viewed("a", &[17, 18, 19]))));
    let [mut slow] = start_held(&stack, ["apart edited"]);
    slow.signal(libc::SIGSTOP);
    release(&stack);
    stack.cli("replay exported --ranking r").exits(0);
    slow.signal(libc::SIGCONT);

    assert_eq!(slow.exit_code_within(60), Some(1));
    contains(&slow.log(), "exported covered").unwrap();
    let _tallyd = stack.start("run");
    stack.shows(ALL, "a=3 b=2 first=1");
}
