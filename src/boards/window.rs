//! Rolling windows. A window's board is built from its hours or days, in slices, when it is first read.
//! From then on settlers keep the board up to date, and the next window's board is derived from it.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::script::script;
use super::{Engine, Interval, keys};
use crate::calendar::{Calendar, Moment, Period, Unit};
use crate::pipeline::periods::Layout;
use crate::stores::StoreResult;
use crate::stores::checkpoint::CompareAndSet;
use crate::stores::redis::{Call, Keyspace, Script, expiry_arg};
use crate::util::{lock, unique_token};

static BUILD: LazyLock<Script> = LazyLock::new(|| script("", include_str!("window.lua")));
/// Registering does not wait for a hold, because a swap or a change of retention voids every window anyway.
static REGISTER: LazyLock<Script> =
    LazyLock::new(|| Script::new("", "if not (layout_changed() or updates_conflict()) then apply_updates() end"));

/// How long a reader waits for a board. After that the building goes on in the background.
const READER_TIMEOUT: Duration = Duration::from_secs(2);
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_BACKGROUND_JOBS: usize = 16;
/// If a window is read this close to its end, the next window is built ahead.
const BUILD_AHEAD: i64 = 300 * Moment::SECOND;
/// Allows for clocks that differ, and for the time that building takes.
const EXPIRY_MARGIN: i64 = 2 * BUILD_AHEAD;

/// The progress of a board that is completely built.
const READY: &str = "ready";
/// The name of the plan that sums a window's hours or days.
const FROM_PERIODS: &str = "periods";

/// A window whose boards settlers keep up to date.
#[derive(Clone, Serialize, Deserialize)]
pub struct Window {
    unit: Unit,
    from: Moment,
    to: Moment,
    /// Names the window's keys.
    pub token: String,
    pub expiry: Moment,
    /// The revision of the layout under which the window was begun.
    revision: String,
}

/// How a window lies to a period of its unit.
#[derive(Clone, Copy, PartialEq)]
pub enum Relation {
    Covers,
    /// The period lies just before or just after the window.
    Borders,
}

impl Window {
    /// `None` if the window neither covers the period nor borders on it.
    pub fn relation(&self, period: Period, calendar: &Calendar) -> Option<Relation> {
        if period.unit != self.unit {
            return None;
        }

        let start = calendar.start(period);
        let end = calendar.end(period);
        if start > self.to || end < self.from {
            return None;
        }
        if start >= self.from && end <= self.to { Some(Relation::Covers) } else { Some(Relation::Borders) }
    }
}

/// The meta hash's field `windows`.
pub struct Registry {
    pub windows: Vec<Window>,
}

impl Registry {
    /// Leaves out the windows that have expired or belong to another layout.
    pub fn parse(text: &str, layout: &Layout, now: Moment) -> Self {
        let mut windows: Vec<Window> = serde_json::from_str(text).unwrap_or_default();
        windows.retain(|window| window.revision == layout.revision && window.expiry > now);
        Self { windows }
    }

    fn find(&self, interval: Interval, calendar: &Calendar) -> Option<&Window> {
        let from = calendar.start(interval.first(calendar));
        let to = calendar.end(interval.last);
        self.windows.iter().find(|window| window.unit == interval.last.unit && window.from == from && window.to == to)
    }
}

/// The fields of the meta hash that windows depend on.
struct Meta {
    layout: Layout,
    /// The registry as it is stored.
    registry_text: String,
}

/// A board that is being built in the background.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Job {
    interval: Interval,
    segment: String,
}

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

pub struct Windows {
    engine: Engine,
    keyspace: Keyspace,
    calendar: Calendar,
    /// Only one step runs at a time, so that building leaves Redis to other clients in between.
    step_turn: tokio::sync::Mutex<()>,
    background_jobs: Mutex<HashSet<Job>>,
}

impl Windows {
    pub fn new(engine: Engine, keyspace: Keyspace, calendar: Calendar) -> Arc<Self> {
        Arc::new(Self { engine, keyspace, calendar, step_turn: Default::default(), background_jobs: Mutex::default() })
    }

    /// The name of the window's board; `None` while the board is being built.
    pub async fn board(
        self: &Arc<Self>,
        interval: Interval,
        segment: &str,
        waiting_since: Instant,
    ) -> StoreResult<Option<String>> {
        let board = self.build(interval, segment, waiting_since + READER_TIMEOUT).await?;

        let time_left = self.calendar.end(interval.last).0 - self.calendar.now().0;
        if board.is_none() {
            self.build_in_background(interval, segment);
        } else if (0..BUILD_AHEAD).contains(&time_left) {
            self.build_in_background(interval.next(&self.calendar), segment);
        }
        Ok(board)
    }

    /// The boards of several segments; `None` while any of them is being built. The boards that are ready share one
    /// look-up.
    pub async fn boards(self: &Arc<Self>, interval: Interval, segments: &[String]) -> StoreResult<Option<Vec<String>>> {
        let started = Instant::now();
        let ready_boards = self.ready_boards(interval, segments).await?;

        let mut boards = Vec::new();
        for (segment, ready) in segments.iter().zip(ready_boards) {
            let board = if ready.is_some() { ready } else { self.board(interval, segment, started).await? };
            let Some(board) = board else { return Ok(None) };
            boards.push(board);
        }
        Ok(Some(boards))
    }

    /// For each segment, the name of its board if the board is ready.
    async fn ready_boards(&self, interval: Interval, segments: &[String]) -> StoreResult<Vec<Option<String>>> {
        let Some(meta) = self.read_meta().await? else { return Ok(vec![None; segments.len()]) };
        let registry = Registry::parse(&meta.registry_text, &meta.layout, self.calendar.now());
        let Some(window) = registry.find(interval, &self.calendar) else { return Ok(vec![None; segments.len()]) };
        if segments.is_empty() {
            return Ok(Vec::new());
        }

        let progress_key = self.keyspace.key(keys::window_progress(&window.token));
        let progresses: Vec<Option<String>> =
            self.keyspace.redis.run(redis::cmd("HMGET").arg(progress_key).arg(segments)).await?;

        let mut boards = Vec::with_capacity(segments.len());
        for (segment, progress) in segments.iter().zip(progresses) {
            let is_ready = progress.as_deref() == Some(READY);
            boards.push(is_ready.then(|| keys::window_board(&window.token, segment)));
        }
        Ok(boards)
    }

    /// Returns `None` if no writer has opened the keyspace.
    async fn read_meta(&self) -> StoreResult<Option<Meta>> {
        let mut command = redis::cmd("HMGET");
        command.arg(self.keyspace.key("meta")).arg("layout").arg("windows");
        let (layout, registry): (Option<String>, Option<String>) = self.keyspace.redis.run(&command).await?;

        let Some(layout) = layout else { return Ok(None) };
        Ok(Some(Meta { layout: Layout::parse(&layout)?, registry_text: registry.unwrap_or_default() }))
    }

    fn build_in_background(self: &Arc<Self>, interval: Interval, segment: &str) {
        let job = Job { interval, segment: segment.to_owned() };
        let mut jobs = lock(&self.background_jobs);
        if jobs.len() >= MAX_BACKGROUND_JOBS {
            return;
        }
        let is_new = jobs.insert(job.clone());
        if !is_new {
            return;
        }

        let windows = self.clone();
        tokio::spawn(async move {
            // The next reader meets any error itself.
            windows.build(job.interval, &job.segment, Instant::now() + BACKGROUND_TIMEOUT).await.ok();
            lock(&windows.background_jobs).remove(&job);
        });
    }

    /// Registers the window if need be, and builds its board step by step. Returns the board's name, or `None` if the
    /// board is not ready by the deadline or the keyspace is not ready.
    async fn build(&self, interval: Interval, segment: &str, deadline: Instant) -> StoreResult<Option<String>> {
        let keyspace = &self.keyspace;
        let mut may_derive = true;
        loop {
            let Some(meta) = self.read_meta().await? else { return Ok(Some(keys::NO_BOARD.into())) };
            let is_late = Instant::now() >= deadline;
            let registry = Registry::parse(&meta.registry_text, &meta.layout, self.calendar.now());
            let Some(window) = registry.find(interval, &self.calendar) else {
                if is_late || !meta.layout.is_ready() {
                    return Ok(None);
                }
                self.register(interval, registry, &meta).await?;
                continue;
            };

            let progress_key = keyspace.key(keys::window_progress(&window.token));
            let mut progress: Option<String> =
                keyspace.redis.run(redis::cmd("HGET").arg(&progress_key).arg(segment)).await?;
            if progress.as_deref() != Some(READY) {
                let turn = tokio::time::timeout_at(deadline.into(), self.step_turn.lock()).await;
                let Ok(_turn) = turn else { return Ok(None) };
                if is_late {
                    return Ok(None);
                }

                let derived =
                    if may_derive { self.derived_plan(interval, segment, &registry, &meta.layout) } else { None };
                let plan = derived.unwrap_or_else(|| self.plan_from_periods(interval, segment));
                let call = self.step_call(&meta, window, segment, plan);
                progress = keyspace.run(&BUILD, &call).await?;
            }

            match progress.as_deref() {
                Some(READY) => return Ok(Some(keys::window_board(&window.token, segment))),
                Some("empty") => return Ok(Some(keys::NO_BOARD.into())),
                Some(FROM_PERIODS) => may_derive = false,
                _ => {}
            }
        }
    }

    /// The call of `window.lua` for one step.
    fn step_call(&self, meta: &Meta, window: &Window, segment: &str, plan: Plan<'_>) -> Call {
        let keyspace = &self.keyspace;
        let mut call = meta.layout.call(&self.calendar);
        call.key(keyspace.key(keys::window_progress(&window.token)));
        call.key(keyspace.key(keys::window_board(&window.token, segment)));
        call.key(keyspace.key(keys::window_dirty(&window.token, segment)));
        call.arg(&meta.registry_text).arg(segment).arg(expiry_arg(window.expiry)).arg(plan.name);

        for Source { board, sign } in plan.sources {
            call.key(keyspace.key(board)).arg(sign);
        }
        if let Some(token) = plan.neighbour {
            call.key(keyspace.key(keys::window_progress(token)));
        }
        call
    }

    /// Adds the window to the stored registry, unless the registry or the layout has changed since it was read.
    async fn register(&self, interval: Interval, mut registry: Registry, meta: &Meta) -> StoreResult<()> {
        let calendar = &self.calendar;
        // The window lasts until the next window ends, because it gives the next window its previous ranks.
        let next_end = calendar.end(calendar.after(interval.last));
        registry.windows.push(Window {
            unit: interval.last.unit,
            from: calendar.start(interval.first(calendar)),
            to: calendar.end(interval.last),
            token: unique_token(),
            expiry: Moment(next_end.0 + EXPIRY_MARGIN),
            revision: meta.layout.revision.clone(),
        });

        let new_text = serde_json::to_vec(&registry.windows).unwrap_or_default();
        let update = CompareAndSet::new("windows", meta.registry_text.as_str(), new_text);
        let mut call = meta.layout.call(calendar);
        call.compare_and_set(&self.keyspace.key("meta"), &[update]);
        self.keyspace.run(&REGISTER, &call).await
    }

    /// A plan that starts from a neighbouring window's board, if there is such a window. The plan subtracts the period
    /// that only the neighbour has, and adds the period that the neighbour lacks.
    fn derived_plan<'a>(
        &self,
        interval: Interval,
        segment: &str,
        registry: &'a Registry,
        layout: &Layout,
    ) -> Option<Plan<'a>> {
        let calendar = &self.calendar;
        let derive = |name: &'static str, neighbour: Interval, subtracted: Period, added: Period| -> Option<Plan<'a>> {
            // A period cannot be subtracted if it has expired, or if it expires while the board is being built.
            if layout.retention.expiry(calendar, subtracted).0 <= calendar.now().0 + EXPIRY_MARGIN {
                return None;
            }
            let token = registry.find(neighbour, calendar)?.token.as_str();
            let sources = vec![
                Source { board: keys::window_board(token, segment), sign: 1 },
                Source { board: self.engine.board(subtracted, segment), sign: -1 },
                Source { board: self.engine.board(added, segment), sign: 1 },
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

    fn plan_from_periods(&self, interval: Interval, segment: &str) -> Plan<'static> {
        let source = |period: Period| Source { board: self.engine.board(period, segment), sign: 1 };
        Plan { name: FROM_PERIODS, sources: interval.periods(&self.calendar).map(source).collect(), neighbour: None }
    }
}
