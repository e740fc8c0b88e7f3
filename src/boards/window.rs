//! Rolling windows. A window's board is built from its hours or days, in slices, when it is first read.
//! From then on writers keep it up, and the next window is derived from it.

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
use crate::stores::redis::{Keyspace, Script, expiry_arg};
use crate::util::{lock, unique_token};

static BUILD: LazyLock<Script> = LazyLock::new(|| script("", include_str!("window.lua")));
/// It does not wait for a hold: a swap or a change of retention voids every window anyway.
static REGISTER: LazyLock<Script> =
    LazyLock::new(|| Script::new("", "if not (layout_changed() or updates_conflict()) then apply_updates() end"));

/// How long a reader waits for a board. The building goes on without it.
const READER_WAITS: Duration = Duration::from_secs(2);
const BACKGROUND_LASTS: Duration = Duration::from_secs(600);
const MAX_IN_BACKGROUND: usize = 16;
/// A window that is read this close to its end has the next one built ahead.
const BUILD_AHEAD: i64 = 300 * Moment::SECOND;

/// One that writers keep up.
#[derive(Clone, Serialize, Deserialize)]
pub struct Window {
    unit: Unit,
    from: Moment,
    to: Moment,
    /// Names its keys.
    pub token: String,
    pub expiry: Moment,
    /// That of the layout which it was begun under.
    revision: String,
}

impl Window {
    /// `Some(true)` if it covers the period, and `Some(false)` if it borders on it.
    pub fn relation(&self, period: Period, calendar: &Calendar) -> Option<bool> {
        let (start, end) = (period.unit == self.unit).then(|| (calendar.start(period), calendar.end(period)))?;
        (start <= self.to && end >= self.from).then_some(start >= self.from && end <= self.to)
    }
}

/// The meta hash's field `windows`.
pub struct Registry(pub Vec<Window>);

impl Registry {
    /// Those that are still of use.
    pub fn parse(text: &str, layout: &Layout, now: Moment) -> Self {
        let mut windows: Vec<Window> = serde_json::from_str(text).unwrap_or_default();
        windows.retain(|window| window.revision == layout.revision && window.expiry > now);
        Self(windows)
    }

    fn find(&self, interval: Interval, calendar: &Calendar) -> Option<&Window> {
        let wanted = (interval.last.unit, calendar.start(interval.first(calendar)), calendar.end(interval.last));
        self.0.iter().find(|window| (window.unit, window.from, window.to) == wanted)
    }
}

pub struct Windows {
    engine: Engine,
    keyspace: Keyspace,
    calendar: Calendar,
    /// One step at a time, so that building leaves Redis to others in between.
    stepping: tokio::sync::Mutex<()>,
    in_background: Mutex<HashSet<(Interval, String)>>,
}

impl Windows {
    pub fn new(engine: Engine, keyspace: Keyspace, calendar: Calendar) -> Arc<Self> {
        Arc::new(Self { engine, keyspace, calendar, stepping: Default::default(), in_background: Mutex::default() })
    }

    /// The name of the window's board; `None` while that is being built.
    pub async fn board(
        self: &Arc<Self>,
        interval: Interval,
        segment: &str,
        waiting_since: Instant,
    ) -> StoreResult<Option<String>> {
        let board = self.build(interval, segment, waiting_since + READER_WAITS).await?;
        let left = self.calendar.end(interval.last).0 - self.calendar.now().0;
        match board {
            None => self.build_in_background(interval, segment),
            Some(_) if (0..BUILD_AHEAD).contains(&left) => {
                self.build_in_background(interval.next(&self.calendar), segment)
            }
            Some(_) => {}
        }
        Ok(board)
    }

    /// The boards of several segments; `None` while one is being built. Those that are ready cost one look together.
    pub async fn boards(self: &Arc<Self>, interval: Interval, segments: &[String]) -> StoreResult<Option<Vec<String>>> {
        let started = Instant::now();
        let mut boards = Vec::new();
        for (segment, ready) in segments.iter().zip(self.ready_boards(interval, segments).await?) {
            let board = if ready.is_some() { ready } else { self.board(interval, segment, started).await? };
            let Some(board) = board else { return Ok(None) };
            boards.push(board);
        }
        Ok(Some(boards))
    }

    async fn ready_boards(&self, interval: Interval, segments: &[String]) -> StoreResult<Vec<Option<String>>> {
        let registry = self.stored().await?.map(|(layout, text)| Registry::parse(&text, &layout, self.calendar.now()));
        let window = registry.as_ref().and_then(|registry| registry.find(interval, &self.calendar));
        let Some(window) = window.filter(|_| !segments.is_empty()) else { return Ok(vec![None; segments.len()]) };
        let progress = self.keyspace.key(keys::window_progress(&window.token));
        let states: Vec<Option<String>> =
            self.keyspace.redis.run(redis::cmd("HMGET").arg(progress).arg(segments)).await?;
        let board = |(segment, state): (&String, Option<String>)| {
            (state? == "ready").then(|| keys::window_board(&window.token, segment))
        };
        Ok(segments.iter().zip(states).map(board).collect())
    }

    /// The layout and the registry's text; `None` if no writer has opened the keyspace.
    async fn stored(&self) -> StoreResult<Option<(Layout, String)>> {
        let stored = redis::cmd("HMGET").arg(self.keyspace.key("meta")).arg("layout").arg("windows").to_owned();
        let (layout, text): (Option<String>, Option<String>) = self.keyspace.redis.run(&stored).await?;
        Ok(layout.as_deref().map(Layout::parse).transpose()?.map(|layout| (layout, text.unwrap_or_default())))
    }

    fn build_in_background(self: &Arc<Self>, interval: Interval, segment: &str) {
        let job = (interval, segment.to_owned());
        let mut jobs = lock(&self.in_background);
        if jobs.len() < MAX_IN_BACKGROUND && jobs.insert(job.clone()) {
            let windows = self.clone();
            tokio::spawn(async move {
                // The next reader meets any error itself.
                windows.build(job.0, &job.1, Instant::now() + BACKGROUND_LASTS).await.ok();
                lock(&windows.in_background).remove(&job);
            });
        }
    }

    async fn build(&self, interval: Interval, segment: &str, deadline: Instant) -> StoreResult<Option<String>> {
        let keyspace = &self.keyspace;
        let calendar = &self.calendar;
        let mut may_derive = true;
        loop {
            let Some((layout, text)) = self.stored().await? else { return Ok(Some(keys::NO_BOARD.into())) };
            let is_late = Instant::now() >= deadline;
            let registry = Registry::parse(&text, &layout, calendar.now());
            let Some(window) = registry.find(interval, calendar) else {
                if is_late || !layout.is_ready() {
                    return Ok(None);
                }
                self.register(interval, registry, &text, &layout).await?;
                continue;
            };
            let progress = keyspace.key(keys::window_progress(&window.token));
            let mut state: Option<String> = keyspace.redis.run(redis::cmd("HGET").arg(&progress).arg(segment)).await?;
            if !matches!(state.as_deref(), Some("ready")) {
                let turn = tokio::time::timeout_at(deadline.into(), self.stepping.lock()).await;
                let Some(_turn) = turn.ok().filter(|_| !is_late) else { return Ok(None) };
                let mut call = layout.call(calendar);
                call.key(progress).key(keyspace.key(keys::window_board(&window.token, segment)));
                call.key(keyspace.key(keys::window_dirty(&window.token, segment)));
                let plan = self.plan(interval, segment, Some(&registry).filter(|_| may_derive), &layout);
                call.arg(&text).arg(segment).arg(expiry_arg(window.expiry)).arg(plan.name);
                for (name, sign) in plan.sources {
                    call.key(keyspace.key(name)).arg(sign);
                }
                if let Some(token) = plan.neighbour {
                    call.key(keyspace.key(keys::window_progress(token)));
                }
                state = keyspace.run(&BUILD, &call).await?;
            }
            match state.as_deref() {
                Some("ready") => return Ok(Some(keys::window_board(&window.token, segment))),
                Some("empty") => return Ok(Some(keys::NO_BOARD.into())),
                Some("periods") => may_derive = false,
                _ => {}
            }
        }
    }

    async fn register(
        &self,
        interval: Interval,
        mut registry: Registry,
        text: &str,
        layout: &Layout,
    ) -> StoreResult<()> {
        let calendar = &self.calendar;
        registry.0.push(Window {
            unit: interval.last.unit,
            from: calendar.start(interval.first(calendar)),
            to: calendar.end(interval.last),
            token: unique_token(),
            // It gives the next window its previous ranks. The margin is for clocks that differ.
            expiry: Moment(calendar.end(calendar.after(interval.last)).0 + 2 * BUILD_AHEAD),
            revision: layout.revision.clone(),
        });
        let step = CompareAndSet::new("windows", text, serde_json::to_vec(&registry.0).unwrap_or_default());
        self.keyspace.run(&REGISTER, layout.call(calendar).compare_and_set(&self.keyspace.key("meta"), &[step])).await
    }

    /// From a neighbouring window if there is one: that, less the period that only it has, plus the one it lacks.
    fn plan<'a>(&self, interval: Interval, segment: &str, registry: Option<&'a Registry>, layout: &Layout) -> Plan<'a> {
        let calendar = &self.calendar;
        let first = interval.first(&self.calendar);
        let board = |period: Period| self.engine.board(period, segment);
        let derived = |name: &'static str, other: Option<Interval>, only_there: Period, only_here: Period| {
            // What has expired, or does so while this is built, cannot be taken out.
            let lasts = layout.retention.expiry(calendar, only_there).0 > calendar.now().0 + 2 * BUILD_AHEAD;
            let token = registry.filter(|_| lasts)?.find(other?, calendar)?.token.as_str();
            let sources = vec![(keys::window_board(token, segment), 1), (board(only_there), -1), (board(only_here), 1)];
            Some(Plan { name, sources, neighbour: Some(token) })
        };
        derived("earlier", interval.previous(calendar), calendar.before(first), interval.last)
            .or_else(|| derived("later", Some(interval.next(calendar)), calendar.after(interval.last), first))
            .unwrap_or_else(|| Plan {
                name: "periods",
                sources: interval.periods(calendar).map(|period| (board(period), 1)).collect(),
                neighbour: None,
            })
    }
}

/// The boards whose sum is a window's, each with its sign.
struct Plan<'a> {
    name: &'static str,
    sources: Vec<(String, i8)>,
    /// The token of the window whose board is the first source.
    neighbour: Option<&'a str>,
}
