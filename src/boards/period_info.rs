//! What the keyspace's index holds for a period, as `apply.lua` writes it: `born:total:full:stamp`, and after a
//! further colon an item whose score is capped.

use crate::calendar::Period;
use crate::stores::StoreResult;
use crate::stores::redis::Keyspace;

const PERIODS_AT_ONCE: usize = 2000;

#[derive(Default)]
pub struct PeriodInfo {
    /// The layout's generation when the period began.
    pub born: u16,
    /// The sum of the overall board's scores, which a rebuild compares.
    pub total: i128,
    /// The period has left a segment out.
    pub is_full: bool,
    pub capped_item: Option<String>,
}

impl PeriodInfo {
    pub fn parse(text: &str) -> Self {
        let mut parts = text.splitn(5, ':');
        let born = parts.next().and_then(|born| born.parse().ok()).unwrap_or(0);
        let total = parts.next().and_then(|total| total.parse().ok()).unwrap_or(0);
        let is_full = parts.next() == Some("1");
        Self { born, total, is_full, capped_item: parts.nth(1).map(Into::into) }
    }

    /// `None` for a period that has not begun.
    pub async fn read(keyspace: &Keyspace, periods: &[Period]) -> StoreResult<Vec<Option<Self>>> {
        let mut infos = Vec::new();
        for periods in periods.chunks(PERIODS_AT_ONCE) {
            let names: Vec<String> = periods.iter().map(Period::to_string).collect();
            let texts: Vec<Option<String>> =
                keyspace.redis.run(redis::cmd("HMGET").arg(keyspace.key("periods")).arg(names)).await?;
            infos.extend(texts.iter().map(|text| text.as_deref().map(Self::parse)));
        }
        Ok(infos)
    }
}
