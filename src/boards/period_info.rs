//! What the keyspace's index holds for a period, as `apply.lua` writes it: `first_generation:total:full:stamp`. If a
//! score is capped, a further colon and that score's item follow.

use crate::calendar::Period;
use crate::stores::StoreResult;
use crate::stores::redis::Keyspace;
use crate::util::unique_token;

const PERIODS_AT_ONCE: usize = 2000;

pub struct PeriodInfo {
    /// The layout's generation when the period began.
    pub first_generation: u16,
    /// What a rebuild compares: the sum of the overall board's scores, or else the number of its lines or values.
    pub total: i128,
    /// The period has left a segment out.
    pub is_full: bool,
    pub capped_item: Option<String>,
}

impl PeriodInfo {
    pub fn parse(text: &str) -> Self {
        let mut parts = text.splitn(5, ':');
        let first_generation = parts.next().and_then(|generation| generation.parse().ok()).unwrap_or(0);
        let total = parts.next().and_then(|total| total.parse().ok()).unwrap_or(0);
        let is_full = parts.next() == Some("1");
        let _stamp = parts.next();
        let capped_item = parts.next().map(String::from);
        Self { first_generation, total, is_full, capped_item }
    }

    /// The info as it is stored, with a new stamp.
    pub fn text(&self) -> String {
        let capped_item = self.capped_item.as_ref().map(|item| format!(":{item}")).unwrap_or_default();
        format!("{}:{}:{}:{}{capped_item}", self.first_generation, self.total, u8::from(self.is_full), unique_token())
    }

    /// `None` for a period that has not begun.
    pub async fn read(keyspace: &Keyspace, periods: &[Period]) -> StoreResult<Vec<Option<Self>>> {
        let mut infos = Vec::new();
        for page in periods.chunks(PERIODS_AT_ONCE) {
            let names: Vec<String> = page.iter().map(Period::to_string).collect();
            let texts: Vec<Option<String>> =
                keyspace.redis.run(redis::cmd("HMGET").arg(keyspace.key("periods")).arg(names)).await?;
            infos.extend(texts.iter().map(|text| text.as_deref().map(Self::parse)));
        }
        Ok(infos)
    }
}
