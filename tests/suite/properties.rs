use fastrand::Rng;

use crate::harness::events::*;
use crate::harness::*;

/// Each file is committed as a batch of its own. A timing without an id that is sent twice counts twice, so
/// those are only moved about.
fn any_order_duplication_and_batching_gives_the_same_answers(database: impl Fn() -> Value) {
    for seed in 0..6 {
        let (mut events, mut rng) = (traffic(seed / 2, 1500), Rng::with_seed(seed));
        let original = events.clone();
        events.extend(
            original
                .iter()
                .filter(|event| (event["type"] != "request.timed" || event["requestId"].is_u64()) && rng.bool())
                .cloned(),
        );
        rng.shuffle(&mut events);
        let (stack, mut rest, mut command) = (Stack::offline(database()), &events[..], "replay".to_owned());
        while !rest.is_empty() {
            let (batch, name) = (rest.split_off(..(1usize << rng.u8(..9)).min(rest.len())).unwrap(), unique());
            stack.write(&name, lines(batch));
            command += &format!(" {name}");
        }
        stack.cli(&command).exits(0);
        let _api = stack.start("serve");
        Model::of(&original).verify(stack.api).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
}

#[test]
fn on_sqlite() {
    any_order_duplication_and_batching_gives_the_same_answers(|| json!({}));
}

#[test]
fn on_postgres() {
    any_order_duplication_and_batching_gives_the_same_answers(|| json!({ "database": { "url": postgres_database() } }));
}

#[test]
fn two_changes_of_one_instant_end_alike_in_either_order() {
    let changes = ["A", "B"].map(|name| with(accommodation(1, "ACTIVE"), json!({ "name": name })));
    let names = [[0, 1], [1, 0]].map(|order| {
        let stack = Stack::offline(json!({}));
        order.iter().for_each(|at| stack.replay(&[changes[*at].clone(), reservation(1, 1, *NOW)]));
        let _api = stack.start("serve");
        stack.api.get(&popular(""))["items"][0]["name"].as_str().unwrap().to_owned()
    });
    assert_eq!(names[0], names[1]);
}
