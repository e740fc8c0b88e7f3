//! Reads one item's score and rank, period by period.

use std::sync::LazyLock;

use super::period_info::PeriodInfo;
use super::reader::{Description, Reader};
use super::script::script;
use super::{Interval, Span, keys};
use crate::calendar::{Moment, Period};
use crate::decode::Amount;
use crate::pipeline::{Caveats, Reason};
use crate::stores::StoreResult;
use crate::stores::redis::Script;

static HISTORY: LazyLock<Script> =
    LazyLock::new(|| script("no-writes", concat!(include_str!("ranks.lua"), include_str!("history.lua"))));

/// A point as `history.lua` returns it. The outer tuple keeps the Redis client from reading one flat list of values.
type PointReply = ((Option<f64>, Option<u64>, String, bool),);

#[derive(Clone)]
pub struct Point {
    pub period: Period,
    /// When the period starts.
    pub from: Moment,
    pub score: Option<Amount>,
    pub rank: Option<u64>,
    pub caveats: Caveats,
}

impl Reader {
    /// A point for each period. Returns `None` if the keyspace no longer has the description's layout.
    pub async fn history(
        &self,
        description: &Description,
        periods: &[Period],
        segment: &str,
        item: &str,
    ) -> StoreResult<Option<Vec<Point>>> {
        let empty_point = |period: Period, reason: Reason| Point {
            period,
            from: self.calendar.start(period),
            score: None,
            rank: None,
            caveats: Caveats::of(reason),
        };
        let Some(layout) = &description.coverage.layout else {
            return Ok(Some(periods.iter().map(|period| empty_point(*period, Reason::NotStarted)).collect()));
        };

        let mut call = self.ranking_call(layout);
        call.arg(item).arg(segment);
        for period in periods {
            self.add_board(&mut call, &self.engine.board(*period, segment));
            call.key(self.keyspace.key(keys::segments(*period))).arg(period.to_string());
        }
        let replies: Option<Vec<PointReply>> = self.keyspace.run(&HISTORY, &call).await?;
        let Some(replies) = replies else { return Ok(None) };

        let mut points = Vec::new();
        for (period, ((score, rank, info, has_segment),)) in periods.iter().copied().zip(replies) {
            if !self.is_retained(Interval { span: Span::Calendar(period.unit), last: period }) {
                points.push(empty_point(period, Reason::Expired));
                continue;
            }

            let info = PeriodInfo::parse(&info);
            let mut caveats = description.coverage.caveats(period, period, &self.calendar);
            if info.capped_item.is_some() {
                caveats.add(Reason::Capped);
            }
            if info.is_full && !has_segment {
                caveats.add(Reason::SegmentLeftOut);
            }
            points.push(Point {
                period,
                from: self.calendar.start(period),
                score: score.map(|score| Amount { units: score as i128, decimals: layout.decimals() }),
                rank,
                caveats,
            });
        }
        Ok(Some(points))
    }
}
