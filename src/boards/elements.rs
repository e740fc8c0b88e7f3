//! Joins the elements of a record that is a batch of events, where they share an id.

use super::entry;
use super::state::{IdHash, IdState, Precedence, TieRule};

/// One event of a record that is a batch of events.
struct Element<'a> {
    id: &'a IdHash,
    state: IdState<'a>,
}

/// Appends the entries of one record's elements to `out`, and joins the elements that share an id and a version.
pub fn write_joined(out: &mut Vec<u8>, element_entries: &[u8], tie_rule: TieRule) {
    let mut elements = Vec::new();
    // These entries were written just now, so each can be read.
    for entry in entry::entries(element_entries).unwrap_or_default() {
        if let Ok(state) = entry.state() {
            elements.push(Element { id: entry.id(), state });
        }
    }
    elements.sort_by_key(|element| (element.id, element.state.precedence));

    for tied in elements.chunk_by(|left, right| left.id == right.id && left.state.precedence == right.state.precedence)
    {
        let last = &tied[tied.len() - 1];
        if tie_rule == TieRule::ByItem {
            entry::write(out, last.id, &as_lines_of_one_record(tied));
        } else if last.state.precedence == Precedence::default() {
            // Each element is a whole record. Without a version, the merge chooses among them.
            for element in tied {
                entry::write(out, element.id, &element.state);
            }
        } else {
            // The last element wins a tie of versions.
            entry::write(out, last.id, &last.state);
        }
    }
}

/// All the elements' lines count, even two lines of one item. An item is excluded only if no element counts it.
fn as_lines_of_one_record<'a>(elements: &[Element<'a>]) -> IdState<'a> {
    let mut joined = IdState::default();
    for Element { state, .. } in elements {
        joined.precedence = state.precedence;
        joined.generation = state.generation;
        joined.floor = joined.floor.max(state.floor);
        joined.last_day = joined.last_day.max(state.last_day);
        joined.lines.extend_from_slice(&state.lines);
    }
    joined.lines.sort_unstable();

    // An item's exclusions sort before its lines, and `dedup_by` keeps the first of two. So it runs in reverse order.
    joined.lines.reverse();
    joined.lines.dedup_by(|line, kept| line.worth.is_none() && line.item == kept.item);
    joined.lines.reverse();

    debug_assert!(joined.is_well_formed(), "joined elements give a well-formed state");
    joined
}
