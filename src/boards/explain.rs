//! "Is this id counted?"

use std::sync::LazyLock;

use async_trait::async_trait;
use chrono::NaiveDate;
use serde::Serialize;
use utoipa::ToSchema;

use super::entry::{IdHasher, bucket_of, day_of_number, entries};
use super::keys::LEDGER;
use crate::calendar::Calendar;
use crate::decode::Amount;
use crate::pipeline::Explain;
use crate::pipeline::periods::Layout;
use crate::stores::redis::{Call, Keyspace, Script};
use crate::stores::{StoreError, StoreResult};

static SHAPE: LazyLock<Script> = LazyLock::new(|| {
    let body = "check_format() local meta = redis.call('HMGET', META, 'format', 'layout')
        return { meta[1], meta[2], redis.call('HGET', key(), 'buckets') }";
    Script::new("no-writes", body)
});

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum IdState {
    Counted,
    /// Retracted, or its newest version does not count.
    Retracted,
    /// Never seen, ignored, rejected or expired.
    Unknown,
}

#[derive(Serialize, ToSchema)]
pub struct Explanation {
    ranking: String,
    id: String,
    state: IdState,
    /// This and the rest are null unless it is counted.
    item: Option<String>,
    date: Option<NaiveDate>,
    #[schema(value_type = Option<f64>)]
    weight: Option<Amount>,
}

pub struct Explainer {
    pub name: String,
    pub keyspace: Keyspace,
    pub calendar: Calendar,
}

impl Explainer {
    pub async fn look_up(&self, id: &str) -> StoreResult<Explanation> {
        let (ledger, id) = (self.keyspace.key(LEDGER), id.trim());
        let unknown = Explanation {
            ranking: self.name.clone(),
            id: id.into(),
            state: IdState::Unknown,
            item: None,
            date: None,
            weight: None,
        };
        loop {
            let (format, layout, buckets): (Option<u32>, Option<String>, Option<u32>) =
                self.keyspace.run(&SHAPE, Call::default().key(ledger.clone())).await?;
            let layout = match layout.as_deref().map(Layout::parse).transpose()? {
                Some(layout) if layout.is_ready() => layout,
                None if format != Some(1) => return Ok(unknown),
                _ => {
                    return Err(StoreError::Transient(
                        "the ranking's ids wait for a worker to migrate or swap them".into(),
                    ));
                }
            };
            let hash = IdHasher::new(&layout.salt).hash(id.as_bytes());
            let number = bucket_of(&hash, buckets.unwrap_or(1));
            let (count, bucket): (Option<u32>, Vec<u8>) = self
                .keyspace
                .redis
                .run(redis::cmd("HMGET").arg(&ledger).arg("buckets").arg(&number.to_be_bytes()))
                .await?;
            // That bucket may just have been split.
            if bucket_of(&hash, count.unwrap_or(1)) != number {
                continue;
            }
            let horizon = layout.retention.horizon(self.calendar.today());
            let Some(entry) = entries(&bucket).find(|entry| entry.id() == hash && entry.last_day() >= horizon) else {
                return Ok(unknown);
            };
            return Ok(match entry.cell() {
                None => Explanation { state: IdState::Retracted, ..unknown },
                Some(cell) if day_of_number(cell.day) < horizon => unknown,
                Some(cell) => Explanation {
                    state: IdState::Counted,
                    item: Some(cell.item.into()),
                    date: Some(day_of_number(cell.day)),
                    weight: Some(Amount { units: cell.weight.into(), decimals: layout.decimals() }),
                    ..unknown
                },
            });
        }
    }
}

#[async_trait]
impl Explain for Explainer {
    fn name(&self) -> &str {
        &self.name
    }

    async fn explain(&self, id: &str) -> StoreResult<String> {
        Ok(serde_json::to_string(&self.look_up(id).await?).unwrap_or_default())
    }
}
