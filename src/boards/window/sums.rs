//! Builds a window's board of sums. From then on settlers keep the board up to date, and the next window's board is
//! derived from it.

use std::sync::LazyLock;

use super::registry::{BoardOfWindow, EXPIRY_MARGIN, READY, StepOutcome};
use crate::boards::script::script;
use crate::boards::{Interval, keys};
use crate::calendar::Period;
use crate::stores::StoreResult;
use crate::stores::redis::Script;

static BUILD: LazyLock<Script> = LazyLock::new(|| script("", include_str!("sums.lua")));

/// The name of the plan that sums a window's hours or days.
const FROM_PERIODS: &str = "periods";

/// The boards whose sum is a window's board.
struct Plan<'a> {
    name: &'static str,
    sources: Vec<Source>,
    /// The token of the neighbouring window, if that window's board is the first source.
    neighbour: Option<&'a str>,
}

struct Source {
    board: String,
    /// 1 to add the board, or -1 to subtract it.
    sign: i8,
}

#[derive(Default)]
pub struct SumBuilder {
    /// The script has refused to start from a neighbouring window.
    needs_periods: bool,
}

impl SumBuilder {
    pub async fn step(&mut self, board: &BoardOfWindow<'_>) -> StoreResult<StepOutcome> {
        let derived = if self.needs_periods { None } else { derived_plan(board) };
        let plan = derived.unwrap_or_else(|| plan_from_periods(board));

        let keyspace = board.keyspace;
        let mut call = board.call();
        call.key(keyspace.key(board.name())).arg(plan.name);
        for Source { board, sign } in plan.sources {
            call.key(keyspace.key(board)).arg(sign);
        }
        if let Some(token) = plan.neighbour {
            call.key(keyspace.key(keys::window_progress(token)));
        }

        let reply: String = keyspace.run(&BUILD, &call).await?;
        self.needs_periods |= reply == FROM_PERIODS;
        Ok(match reply.as_str() {
            READY => StepOutcome::Ready,
            "empty" => StepOutcome::Empty,
            _ => StepOutcome::Unfinished,
        })
    }
}

/// A plan that starts from a neighbouring window's board, if there is such a window. The plan subtracts the period
/// that only the neighbour has, and adds the period that the neighbour lacks.
fn derived_plan<'a>(board: &BoardOfWindow<'a>) -> Option<Plan<'a>> {
    let BoardOfWindow { engine, meta, interval, segment, .. } = *board;
    let calendar = &meta.calendar;
    let derive = |name: &'static str, neighbour: Interval, subtracted: Period, added: Period| -> Option<Plan<'a>> {
        // A period cannot be subtracted if it has expired, or if it expires while the board is being built.
        if meta.layout.retention.expiry(calendar, subtracted).0 <= calendar.now().0 + EXPIRY_MARGIN {
            return None;
        }
        let token = meta.find(neighbour)?.token.as_str();
        let sources = vec![
            Source { board: keys::window_board(token, segment), sign: 1 },
            Source { board: engine.board(subtracted, segment), sign: -1 },
            Source { board: engine.board(added, segment), sign: 1 },
        ];
        Some(Plan { name, sources, neighbour: Some(token) })
    };

    let first = interval.first(calendar);
    if let Some(previous) = interval.previous(calendar)
        && let Some(plan) = derive("earlier", previous, calendar.before(first), interval.last)
    {
        return Some(plan);
    }
    derive("later", interval.next(calendar), calendar.after(interval.last), first)
}

fn plan_from_periods(board: &BoardOfWindow<'_>) -> Plan<'static> {
    let sources = board.period_boards().into_iter().map(|period| Source { board: period.name, sign: 1 }).collect();
    Plan { name: FROM_PERIODS, sources, neighbour: None }
}
