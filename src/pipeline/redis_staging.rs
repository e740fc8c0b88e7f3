//! A rebuild of a feature in Redis. It fills keys of its own, which expire if it dies.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use async_trait::async_trait;
use chrono::NaiveDate;

use super::{Projection, Staging, Total};
use crate::calendar::{Moment, Window};
use crate::stores::checkpoint::{Checkpoints, Commit, Move};
use crate::stores::redis::{Call, Script, Space};
use crate::stores::{StoreResult, unique_token};

static MARK: LazyLock<Script> =
    LazyLock::new(|| Script::new("", "redis.call('HSET', META, 'incarnation', incarnation()) expire(META)"));
static HOLD: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("hold.lua")));
static SWAP: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("swap.lua")));

/// How a feature lays out its days or weeks, each named by its first day. Keys are without prefix.
#[async_trait]
pub trait Periods: Projection + Sized + Sync {
    /// As in "timings on 2026-08-26".
    const TOTAL_OF: &'static str;

    fn space(&self) -> &Space;

    /// The same projection, writing to `space`.
    fn on(&self, space: Space) -> Self;

    fn period_of(day: NaiveDate) -> NaiveDate;

    fn keys(period: NaiveDate) -> Vec<String>;

    fn expiry(&self, period: NaiveDate) -> Moment;

    async fn total(&self, period: NaiveDate) -> StoreResult<u64>;

    /// Keys that belong to no period, with their expiry.
    fn other_keys(&self) -> Vec<(String, Moment)> {
        Vec::new()
    }

    /// Before a swap of only some periods: takes over from `live` what the other keys must keep.
    async fn inherit(&self, _live: &Self) -> StoreResult<()> {
        Ok(())
    }
}

pub struct RedisStaging<P> {
    live: P,
    pub staged: P,
    token: String,
    window: Window,
    periods: BTreeSet<NaiveDate>,
}

impl<P: Periods> RedisStaging<P> {
    pub async fn start(mut live: P, window: Window) -> StoreResult<Self> {
        let token = unique_token();
        let staged = live.on(live.space().staging(&token, Moment(Moment::now().0 + Moment::DAY)));
        // Replacing every period is how the zone is changed.
        if window.is_everything() {
            live = live.on(live.space().clone().in_any_zone());
        }
        live.space().verify().await?;
        staged.space().run::<()>(&MARK, &Call::default()).await?;
        let window = Window { since: window.since.map(P::period_of), ..window };
        Ok(Self { live, staged, token, window, periods: BTreeSet::new() })
    }
}

#[async_trait]
impl<P: Periods> Staging for RedisStaging<P> {
    fn projection(&mut self) -> &mut dyn Projection {
        &mut self.staged
    }

    async fn live_checkpoints(&mut self) -> StoreResult<Checkpoints> {
        self.live.checkpoints().await
    }

    async fn hold(&mut self, millis: i64, renewal: bool) -> StoreResult<bool> {
        self.live.space().run(&HOLD, Call::default().arg(&self.token).arg(millis).arg(renewal)).await
    }

    async fn prepare(&mut self) -> StoreResult<Vec<Total>> {
        if !self.window.is_everything() {
            self.staged.inherit(&self.live).await?;
        }
        let periods = self.live.space().periods().await?.into_iter().chain(self.staged.space().periods().await?);
        self.periods = periods.filter(|period| self.window.contains(*period)).collect();
        let mut totals = Vec::new();
        for period in &self.periods {
            let (before, after) = (self.live.total(*period).await?, self.staged.total(*period).await?);
            totals.push(Total { of: format!("{} {period}", P::TOTAL_OF), before, after });
        }
        Ok(totals)
    }

    async fn swap(&mut self, moves: &[Move]) -> StoreResult<Commit> {
        let (live, staged) = (self.live.space(), self.staged.space());
        let mut keys = self.live.other_keys();
        for period in &self.periods {
            keys.extend(P::keys(*period).into_iter().map(|key| (key, self.live.expiry(*period))));
        }
        let mut call = live.moving(moves);
        call.key(staged.key("meta")).arg(&self.token).arg(staged.zone()).arg(keys.len());
        for (key, expiry) in keys {
            call.key(staged.key(&key)).key(live.key(&key)).arg(expiry.seconds());
        }
        for period in &self.periods {
            call.arg(period.to_string()).arg(self.live.expiry(*period).seconds());
        }
        Commit::from_reply(&live.run::<String>(&SWAP, &call).await?)
    }

    async fn discard(&mut self) -> StoreResult<()> {
        self.hold(0, true).await?;
        let staged = self.staged.space();
        let of_periods = staged.periods().await?.into_iter().flat_map(P::keys);
        let others = self.staged.other_keys().into_iter().map(|(key, _)| key).chain(["periods".into(), "meta".into()]);
        let keys: Vec<String> = of_periods.chain(others).map(|key| staged.key(key)).collect();
        staged.redis.run(redis::cmd("UNLINK").arg(keys)).await
    }
}
