//! A ranked board against a plain sorted list, at a size where its blocks split and empty.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::json;
use serde_json::value::to_raw_value;

use super::directory::{Directory, Item, Selection, Slot};
use super::ranked_board::{RankedBoard, Standing};
use crate::pipeline::periods::Scoring;
use crate::reader::{Entry, Filter};

const ITEMS: Slot = 3000;

#[derive(Clone, Copy)]
struct Listing {
    is_listed: bool,
    is_red: bool,
}

fn random_item(slot: Slot, rng: &mut Rng) -> (Listing, Item) {
    let listing = Listing { is_listed: rng.u8(..10) > 0, is_red: rng.bool() };
    let details = to_raw_value(&json!({ "colour": if listing.is_red { "red" } else { "blue" } })).ok();
    let entry = Entry { is_listed: listing.is_listed, label: None, details };
    (listing, Item::new(&slot.to_string(), &entry, &["colour".into()]))
}

#[test]
fn a_view_that_is_filled_amid_changes_equals_a_sorted_list() {
    let mut rng = Rng::with_seed(1);
    let mut directory = Directory::default();
    let mut listings = Vec::new();
    for slot in 0..ITEMS {
        let (listing, item) = random_item(slot, &mut rng);
        listings.push(listing);
        directory.add(item);
    }

    let mut board = RankedBoard::new(Scoring::default());
    let mut scores: BTreeMap<Slot, i64> = BTreeMap::new();
    let red = Selection::of(&[Filter { field: "colour".into(), value: "red".into() }]);
    let mut filling = None;
    // The board grows in the first rounds, and nearly empties in the last.
    for (round, removed_percent) in [0, 10, 30, 95, 100].into_iter().enumerate() {
        for _ in 0..4000 {
            let slot = rng.u32(..ITEMS);
            if rng.u8(..5) == 0 {
                let (listing, item) = random_item(slot, &mut rng);
                listings[slot as usize] = listing;
                board.withdraw(slot, &directory);
                directory.replace(slot, item);
                board.admit(slot, &directory);
            } else if rng.u8(..100) < removed_percent {
                scores.remove(&slot);
                board.set(slot, None, &directory);
            } else {
                let score = rng.i64(-200..200);
                scores.insert(slot, score);
                board.set(slot, Some(Standing { score, arrival: None }), &directory);
            }
        }

        if round == 0 {
            filling = board.begin_view(&red).map(|number| (number, Vec::from_iter(scores.keys().copied())));
            assert!(board.ranks(&red, &directory).is_none());
            continue;
        }
        if let Some((number, earlier_slots)) = filling.take() {
            board.fill_view(number, &earlier_slots, true, &directory);
        }

        for (selection, needs_red) in [(&Selection::LISTED, false), (&red, true)] {
            let mut expected = Vec::from_iter(scores.keys().copied());
            expected
                .retain(|slot| listings[*slot as usize].is_listed && (listings[*slot as usize].is_red || !needs_red));
            expected.sort_by_cached_key(|slot| std::cmp::Reverse((scores[slot], slot.to_string())));

            let ranks = board.ranks(selection, &directory).unwrap();
            assert_eq!(Vec::from_iter(ranks.slots_from(0)), expected);
            assert_eq!(ranks.total(), expected.len());
            for (position, slot) in expected.iter().enumerate().step_by(37) {
                let better = expected.iter().filter(|other| scores[other] > scores[slot]).count();
                assert_eq!(ranks.position(*slot), Some(position));
                assert_eq!(ranks.slots_from(position).next(), Some(*slot));
                assert_eq!(ranks.ranked(*slot, false).unwrap().rank, better as u64 + 1);
            }
        }
    }
}
