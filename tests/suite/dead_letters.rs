use crate::harness::events::*;
use crate::harness::*;

#[test]
fn letters_are_filtered_and_resolved_and_stay_so_when_they_are_rejected_again() {
    let mut stack = Stack::new(json!({}));
    let untimed =
        json!({ "type": "reservation.created", "reservationId": "private-1", "accommodationId": 1 }).to_string();
    stack.send_raw("reservations", &["junk", &untimed, "more junk"]);
    stack.send_raw("timings", &["junk"]);
    let _tallyd = stack.start("run");
    let open = stack.api.until("admin/dead-letters?limit=3", "/open", 4);
    assert_eq!((each(&open["causes"], "count")[0].clone(), open["letters"].as_array().unwrap().len()), (json!(2), 3));
    assert!(
        open["complete"] == true && open.to_string().contains("reservedAt") && !open.to_string().contains("private-1")
    );
    let count = |stack: &Stack, options: &str| {
        stack.cli(&format!("dead-letters --json{options}")).exits(0).json().as_array().unwrap().len()
    };
    let (by_topic, tomorrow) =
        (format!(" --topic {}", stack.topic("timings")), format!(" --since {}", day(*NOW + 2 * DAY)));
    assert_eq!(
        ["", &by_topic, " --error JSON", " --since 1h", &tomorrow].map(|options| count(&stack, options)),
        [4, 1, 3, 4, 0]
    );
    stack.cli("dead-letters --since soon").exits(2).says("--since");

    assert_eq!(
        stack.cli("dead-letters --error reservedAt --export --resolve").exits(0).json()["value"].to_string(),
        untimed
    );
    stack.cli("replay --rebuild").exits(3);
    assert_eq!(stack.broker.read_all(&stack.topic("dead")).len(), 8);
    assert_eq!(["", " --all", " --error reservedAt"].map(|options| count(&stack, options)), [3, 4, 0]);
    assert!(!stack.cli("dead-letters --export").out.contains("private-1"));
    stack.cli("dead-letters --all").says("is missing (resolved)");
    stack.api.until("admin/dead-letters", "/open", 3);

    stack.redis.kill();
    stack.cli("dead-letters --export").exits(0).says("private-1").says("is not known");
    stack.cli("dead-letters --resolve").exits(1).says("Redis");
    eventually(|| same(stack.api.reply("admin/dead-letters")?.status, 503));
}

#[test]
fn more_letters_than_a_page_are_one_json_array_and_the_route_says_that_it_has_their_end() {
    let stack = Stack::new(json!({}));
    stack.send_raw("timings", &vec!["x"; 12_000]);
    let _tallyd = stack.start("run");
    stack.catches_up();
    assert_eq!(stack.api.until("admin/dead-letters", "/open", 10_000)["complete"], false);
    assert_eq!(stack.cli("dead-letters --json --resolve").exits(0).json().as_array().unwrap().len(), 12_000);
    stack.cli("dead-letters").says("No rejected records.");
    stack.api.until("admin/dead-letters", "/open", 0);
}
