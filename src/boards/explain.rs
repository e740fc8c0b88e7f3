//! "What does this id count for, and which record decided that?"

use std::collections::HashMap;
use std::sync::LazyLock;

use async_trait::async_trait;
use chrono::{DateTime, FixedOffset, NaiveDate};
use serde::Serialize;
use utoipa::ToSchema;

use super::bucket::bucket_of;
use super::entry::{self, IdHasher};
use super::format_2;
use super::keys::Ledger;
use super::ledger::{Header, LedgerView, read_buckets};
use super::state::{ERASED_ITEM, IdHash, IdState, Line, StoredVersion, day_number, day_of_number, moment_in_day};
use crate::calendar::Calendar;
use crate::decode::Amount;
use crate::pipeline::periods::{Layout, file_names};
use crate::pipeline::{Explain, Place, topic_order};
use crate::stores::redis::{Call, Keyspace, Script};
use crate::stores::{StoreError, StoreResult};

static READ_LAYOUT: LazyLock<Script> =
    LazyLock::new(|| Script::new("no-writes", "check_format() return redis.call('HMGET', META, 'format', 'layout')"));

/// Versions are stored in millionths.
const VERSION_DECIMALS: u8 = 6;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = IdState)]
enum Verdict {
    Counted,
    /// Retracted, or its newest version does not count.
    Retracted,
    /// Never seen, ignored, rejected, expired or erased.
    Unknown,
}

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum DecidingRule {
    /// Without a version, the earliest record counts.
    Earliest,
    /// The greatest version counts.
    Version,
    /// The last record in the log counts.
    Log,
    Retraction,
}

/// What is known of the record that decided. Its place in the log is kept only where that can decide.
#[derive(Clone, Serialize, ToSchema)]
struct DecidingRecord {
    rule: DecidingRule,
    /// A time is given in Unix seconds.
    #[schema(value_type = Option<f64>)]
    version: Option<Amount>,
    /// Only under the rule `earliest`, and where the time decides a score or a rank.
    time: Option<DateTime<FixedOffset>>,
    topic: Option<String>,
    partition: Option<u32>,
    offset: Option<u64>,
    /// The file's name when it was first replayed.
    file: Option<String>,
    /// The record's number in that file, from 1.
    record: Option<u64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ExplainedLine {
    item: String,
    date: NaiveDate,
    #[schema(value_type = f64)]
    weight: Amount,
    segments: Vec<String>,
    decided_by: DecidingRecord,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    ranking: String,
    id: String,
    state: Verdict,
    /// This, `date` and `weight` are those of the first line, and null unless the id is counted.
    item: Option<String>,
    date: Option<NaiveDate>,
    #[schema(value_type = Option<f64>)]
    weight: Option<Amount>,
    /// In bytewise order of their items.
    lines: Vec<ExplainedLine>,
    /// The latest of the records that decided; null if the id is unknown.
    decided_by: Option<DecidingRecord>,
    /// Another record of this id contradicts the record that counts. Left out otherwise.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    in_conflict: bool,
}

pub struct Explainer {
    pub name: String,
    pub keyspace: Keyspace,
    pub calendar: Calendar,
    pub topics: Vec<String>,
    /// Brings an id into the form that the ranking's records give it.
    pub normalise: fn(&str) -> &str,
}

impl Explainer {
    pub async fn look_up(&self, id: &str) -> StoreResult<Explanation> {
        let id = (self.normalise)(id.trim());
        let mut explanation = Explanation {
            ranking: self.name.clone(),
            id: id.into(),
            state: Verdict::Unknown,
            item: None,
            date: None,
            weight: None,
            lines: Vec::new(),
            decided_by: None,
            in_conflict: false,
        };

        let (format, layout): (Option<u32>, Option<String>) = self.keyspace.run(&READ_LAYOUT, &Call::default()).await?;
        let layout = match layout.as_deref().map(Layout::parse).transpose()? {
            Some(layout) if layout.is_ready() => layout,
            // No writer has opened the keyspace. Format 1 had ids, but no layout.
            None if format != Some(1) => return Ok(explanation),
            _ => {
                return Err(StoreError::Transient(
                    "the ranking's ids wait for a worker to migrate or swap them".into(),
                ));
            }
        };

        let hash = IdHasher::new(&layout.salt).hash(id.as_bytes());
        let stored = match format {
            Some(2) => format_2::unmigrated_entries(&self.keyspace, &hash).await?,
            _ => self.bucket_with(&hash).await?,
        };
        let found = entry::entries(&stored)?.into_iter().find(|entry| *entry.id() == hash);
        let Some(found) = found else { return Ok(explanation) };

        let state = found.state()?;
        let horizon = day_number(layout.retention.horizon(self.calendar.today()));
        if state.last_day >= horizon {
            self.describe(&state, &layout, horizon, &mut explanation).await?;
        }
        Ok(explanation)
    }

    async fn bucket_with(&self, id: &IdHash) -> StoreResult<Vec<u8>> {
        loop {
            let ledger = LedgerView::open(Ledger::Ids, &self.keyspace).await?;
            let number = bucket_of(id, ledger.header.buckets);
            let snapshot = read_buckets(Ledger::Ids, &self.keyspace, vec![number]).await?;

            // A split between the two reads may have moved the id to another bucket.
            let header = Header::parse(&snapshot.header)?;
            if bucket_of(id, header.buckets) == number {
                return Ok(snapshot.buckets.concat());
            }
        }
    }

    async fn describe(
        &self,
        state: &IdState<'_>,
        layout: &Layout,
        horizon: u16,
        explanation: &mut Explanation,
    ) -> StoreResult<()> {
        let mut places: Vec<Place> = state.lines.iter().map(|line| line.place).collect();
        if let Some(floor) = state.floor {
            places.push(floor);
        }
        places.push(state.precedence.log);
        let files = file_names(&self.keyspace, &places).await?;

        for line in &state.lines {
            let Some(worth) = line.worth else { continue };
            if worth.day < horizon || line.item == ERASED_ITEM {
                continue;
            }
            explanation.lines.push(ExplainedLine {
                item: line.item.into(),
                date: day_of_number(worth.day),
                weight: Amount { units: worth.weight.into(), decimals: layout.decimals() },
                segments: worth.segments.split_terminator('\0').map(Into::into).collect(),
                decided_by: self.deciding_record(state, Some(line), &files),
            });
        }

        let time_of = |line: &Line<'_>| line.worth.map(|worth| (worth.day, worth.time));
        let latest = state.lines.iter().max_by_key(|line| (line.place, time_of(line)));
        explanation.decided_by = Some(self.deciding_record(state, latest, &files));

        match explanation.lines.first() {
            Some(first) => {
                explanation.state = Verdict::Counted;
                explanation.item = Some(first.item.clone());
                explanation.date = Some(first.date);
                explanation.weight = Some(first.weight);
                explanation.in_conflict = state.is_in_conflict;
            }
            None if state.counts_nothing() => explanation.state = Verdict::Retracted,
            // All the id's lines have expired, or are erased.
            None => explanation.decided_by = None,
        }
        Ok(())
    }

    fn deciding_record(
        &self,
        state: &IdState<'_>,
        line: Option<&Line<'_>>,
        files: &HashMap<u32, String>,
    ) -> DecidingRecord {
        let precedence = state.precedence;
        let follows_log = precedence.log != Place::Unknown;
        let version = match precedence.version {
            StoredVersion::Number(units) => Some(Amount { units, decimals: VERSION_DECIMALS }),
            StoredVersion::None | StoredVersion::Final => None,
        };
        let rule = if precedence.is_retraction {
            DecidingRule::Retraction
        } else if follows_log {
            DecidingRule::Log
        } else if version.is_some() {
            DecidingRule::Version
        } else {
            DecidingRule::Earliest
        };
        let time = line.and_then(|line| self.local_time(line));

        let mut deciding = DecidingRecord {
            rule,
            version,
            time,
            topic: None,
            partition: None,
            offset: None,
            file: None,
            record: None,
        };

        let place = if follows_log { Some(precedence.log) } else { line.map(|line| line.place).or(state.floor) };
        match place.unwrap_or_default() {
            Place::Kafka { topic, partition, offset, .. } => {
                deciding.topic = self.topics.iter().find(|name| topic_order(name) == topic).cloned();
                deciding.partition = Some(partition);
                deciding.offset = Some(offset);
            }
            Place::File { file, record } => {
                deciding.file = files.get(&file).cloned();
                deciding.record = Some(record);
            }
            Place::Unknown => {}
        }
        deciding
    }

    /// `None` if the line has not kept its time.
    fn local_time(&self, line: &Line<'_>) -> Option<DateTime<FixedOffset>> {
        let worth = line.worth?;
        Some(self.calendar.local(moment_in_day(worth.day, worth.time?, &self.calendar)))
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
