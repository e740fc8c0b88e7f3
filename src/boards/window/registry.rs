//! The windows that readers have asked for, and that settlers therefore follow.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::boards::{Engine, Interval, keys};
use crate::calendar::{Calendar, Moment, Period, Unit};
use crate::pipeline::periods::Layout;
use crate::stores::StoreResult;
use crate::stores::checkpoint::CompareAndSet;
use crate::stores::redis::{Call, Keyspace, Script, expiry_arg};
use crate::util::unique_token;

/// Registering does not wait for a hold, because a swap or a change of retention voids every window anyway.
static REGISTER: LazyLock<Script> =
    LazyLock::new(|| Script::new("", "if not (layout_changed() or updates_conflict()) then apply_updates() end"));

/// If a window is read this close to its end, the next window is built ahead.
pub const BUILD_AHEAD: i64 = 300 * Moment::SECOND;
/// Allows for clocks that differ, and for the time that building takes.
pub const EXPIRY_MARGIN: i64 = 2 * BUILD_AHEAD;

/// The progress of a board that is built and up to date.
pub const READY: &str = "ready";

/// A window whose boards follow the changes of its periods.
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
    /// See [`Window::age_of`].
    Covers { age: u8 },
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
        if start < self.from || end > self.to {
            return Some(Relation::Borders);
        }
        Some(Relation::Covers { age: self.age_of(period, calendar) })
    }

    /// About how many periods of the window follow the period. Only the last period has the age 0, but where clocks
    /// change, two other periods may have the same age.
    pub fn age_of(&self, period: Period, calendar: &Calendar) -> u8 {
        let length = if self.unit == Unit::Hour { Moment::HOUR } else { Moment::DAY };
        let time_after = self.to.0 - calendar.end(period).0;
        ((time_after + length - 1) / length).clamp(0, u8::MAX.into()) as u8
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
}

/// The fields of the meta hash that windows depend on.
pub struct Meta {
    pub layout: Layout,
    /// The calendar of the stored periods. A changed declaration may start its days at another hour.
    pub calendar: Calendar,
    registry: Registry,
    /// The registry as it is stored.
    registry_text: String,
}

impl Meta {
    /// Returns `None` if no writer has opened the keyspace.
    pub async fn read(keyspace: &Keyspace, calendar: &Calendar) -> StoreResult<Option<Self>> {
        let mut command = redis::cmd("HMGET");
        command.arg(keyspace.key("meta")).arg("layout").arg("windows");
        let (layout, registry_text): (Option<String>, Option<String>) = keyspace.redis.run(&command).await?;
        let Some(layout) = layout else { return Ok(None) };

        let layout = Layout::parse(&layout)?;
        let calendar = calendar.with_boundaries(layout.retention.boundaries);
        let registry_text = registry_text.unwrap_or_default();
        let registry = Registry::parse(&registry_text, &layout, calendar.now());
        Ok(Some(Self { layout, calendar, registry, registry_text }))
    }

    pub fn find(&self, interval: Interval) -> Option<&Window> {
        let from = self.calendar.start(interval.first(&self.calendar));
        let to = self.calendar.end(interval.last);
        let windows = &self.registry.windows;
        windows.iter().find(|window| window.unit == interval.last.unit && window.from == from && window.to == to)
    }

    /// Adds the window to the stored registry, unless the registry or the layout has changed since it was read.
    pub async fn register(&self, keyspace: &Keyspace, interval: Interval) -> StoreResult<()> {
        let calendar = &self.calendar;
        // The window lasts until the next window ends, because it gives the next window its previous ranks.
        let next_end = calendar.end(calendar.after(interval.last));
        let mut windows = self.registry.windows.clone();
        windows.push(Window {
            unit: interval.last.unit,
            from: calendar.start(interval.first(calendar)),
            to: calendar.end(interval.last),
            token: unique_token(),
            expiry: Moment(next_end.0 + EXPIRY_MARGIN),
            revision: self.layout.revision.clone(),
        });

        let new_text = serde_json::to_vec(&windows).unwrap_or_default();
        let update = CompareAndSet::new("windows", self.registry_text.as_str(), new_text);
        let mut call = self.layout.call(calendar);
        call.compare_and_set(&keyspace.key("meta"), &[update]);
        keyspace.run(&REGISTER, &call).await
    }
}

/// One board of a registered window.
pub struct BoardOfWindow<'a> {
    pub engine: &'a Engine,
    pub keyspace: &'a Keyspace,
    pub meta: &'a Meta,
    pub interval: Interval,
    pub window: &'a Window,
    pub segment: &'a str,
}

impl BoardOfWindow<'_> {
    /// The board's key, without its prefix.
    pub fn name(&self) -> String {
        keys::window_board(&self.window.token, self.segment)
    }

    pub fn progress_key(&self) -> String {
        self.keyspace.key(keys::window_progress(&self.window.token))
    }

    /// The boards of the window's hours or days, the latest first.
    pub fn period_boards(&self) -> Vec<PeriodBoard> {
        let calendar = &self.meta.calendar;
        let board_of = |period: Period| PeriodBoard {
            name: self.engine.board(period, self.segment),
            age: self.window.age_of(period, calendar),
        };
        self.interval.periods(calendar).map(board_of).collect()
    }

    /// Begins a step's call. The keys are the window's progress and the board's dirty items. The arguments are the
    /// registry as it was read, the segment and the window's expiry.
    pub fn call(&self) -> Call {
        let mut call = self.meta.layout.call(&self.meta.calendar);
        call.key(self.progress_key()).key(self.keyspace.key(keys::window_dirty(&self.window.token, self.segment)));
        call.arg(&self.meta.registry_text).arg(self.segment).arg(expiry_arg(self.window.expiry));
        call
    }
}

pub struct PeriodBoard {
    /// The key, without its prefix.
    pub name: String,
    pub age: u8,
}

pub enum StepOutcome {
    Ready,
    /// None of the window's periods has anything for this board.
    Empty,
    Unfinished,
}
