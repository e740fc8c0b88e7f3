//! What the database says of accommodations. This process remembers whether each accommodation is listed, and in which
//! region. An event makes the process forget only the accommodation that the event names.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Instant;

use super::answer::Details;
use super::settings::RankingSettings;
use crate::decode::Value;
use crate::pipeline::Evictor;
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Keyspace, Script};
use crate::stores::sql::{Cells, Dialect, Param, Select, Source};
use crate::util::lock;

static CHANGES: LazyLock<Script> = LazyLock::new(|| Script::new("no-writes", include_str!("changes.lua")));

const MAX_KNOWN: usize = 600_000;
const IDS_PER_QUERY: usize = 500;

// Indexes into the columns of `table::SOURCE`.
const ID: usize = 0;
const NAME: usize = 1;
const STATUS: usize = 2;
const IMAGE_URL: usize = 3;
const PRICE: usize = 4;
const ADDRESS: usize = 5;
const REGION: usize = 6;

#[derive(Clone)]
pub enum Listing {
    Unlisted,
    /// With its region.
    Listed(Option<Arc<str>>),
}

enum Known {
    Is(Listing),
    /// This look-up began after the accommodation last changed. No other look-up may store its result.
    Asked(u64),
}

#[derive(Default)]
struct Memory {
    known: foldhash::HashMap<Box<str>, Known>,
    look_ups: u64,
}

/// How far the log of changes has been followed.
struct Following {
    incarnation: String,
    stamp: String,
    /// When the memory was last cleared.
    cleared_at: Instant,
    times_cleared: u64,
}

pub struct Directory {
    /// `None` in external mode without the query.
    source: Option<Source>,
    settings: RankingSettings,
    memory: Mutex<Memory>,
    following: tokio::sync::Mutex<Following>,
}

impl Directory {
    pub fn new(source: Option<Source>, settings: &RankingSettings) -> Self {
        let following = Following {
            incarnation: String::new(),
            stamp: String::new(),
            cleared_at: Instant::now(),
            times_cleared: 0,
        };
        Self { source, settings: settings.clone(), memory: Mutex::default(), following: following.into() }
    }

    pub fn can_list(&self) -> bool {
        self.source.is_some() || self.settings.list_unknown
    }

    /// Forgets what has changed, and returns a version that differs whenever anything may have.
    pub async fn refresh(&self, keyspace: &Keyspace) -> StoreResult<String> {
        let mut following = self.following.lock().await;
        let mut call = Call::default();
        let (incarnation, stamp, entries): (String, String, Option<Vec<String>>) =
            keyspace.run(&CHANGES, call.key(keyspace.key(Evictor::CHANGES)).arg(&following.stamp)).await?;
        let known = &mut lock(&self.memory).known;
        let is_current =
            incarnation == following.incarnation && following.cleared_at.elapsed() < self.settings.cache_ttl;
        let changed: Option<Vec<&str>> =
            entries.as_ref().map(|entries| entries.iter().flat_map(|entry| entry.split('\n').skip(1)).collect());

        match changed.filter(|_| is_current && known.len() < MAX_KNOWN) {
            Some(ids) => {
                for id in ids {
                    known.remove(id);
                }
            }
            None => {
                known.clear();
                following.cleared_at = Instant::now();
                following.times_cleared += 1;
            }
        }
        following.incarnation = incarnation;
        following.stamp = stamp;
        Ok(format!("{}:{}", following.times_cleared, following.stamp))
    }

    /// For each id, in their order.
    pub async fn listings(&self, ids: &[&str]) -> StoreResult<Vec<Listing>> {
        let mut listings = Vec::with_capacity(ids.len());
        let mut missing = Vec::new();
        let look_up = {
            let memory = &mut *lock(&self.memory);
            memory.look_ups += 1;
            for (index, id) in ids.iter().enumerate() {
                listings.push(match memory.known.get(*id) {
                    Some(Known::Is(listing)) => listing.clone(),
                    _ => {
                        memory.known.insert((*id).into(), Known::Asked(memory.look_ups));
                        missing.push(index);
                        Listing::Unlisted
                    }
                });
            }
            memory.look_ups
        };
        let mut regions: HashMap<String, Arc<str>> = HashMap::new();
        for places in missing.chunks(IDS_PER_QUERY) {
            let asked: Vec<&str> = places.iter().map(|index| ids[*index]).collect();
            let details = self.details(&asked).await?;
            let known = &mut lock(&self.memory).known;
            for (index, details) in places.iter().zip(details) {
                let shared =
                    |region: String| regions.entry(region).or_insert_with_key(|region| region.as_str().into()).clone();
                listings[*index] =
                    details.map_or(Listing::Unlisted, |details| Listing::Listed(details.region.map(shared)));
                if let Some(entry) =
                    known.get_mut(ids[*index]).filter(|entry| matches!(entry, Known::Asked(by) if *by == look_up))
                {
                    *entry = Known::Is(listings[*index].clone());
                }
            }
        }
        Ok(listings)
    }

    /// From the database, for each id in their order; `None` for an accommodation that is not listed.
    pub async fn details(&self, ids: &[&str]) -> StoreResult<Vec<Option<Details>>> {
        let mut found = HashMap::new();
        if let Some(source) = &self.source {
            source
                .each(Select::Keys(ids), |row| self.read(row).map(|(id, details)| drop(found.insert(id, details))))
                .await?;
        }
        Ok(ids
            .iter()
            .map(|id| found.remove(*id).unwrap_or_else(|| self.settings.list_unknown.then(Details::default)))
            .collect())
    }

    /// The id, and the details if the accommodation is listed.
    fn read(&self, row: &Cells<'_>) -> StoreResult<(String, Option<Details>)> {
        let text = |column: usize| {
            row.text(column).map(|text| text.filter(|text| Value::cell(text).is_some()).map(str::to_owned))
        };
        let price = row.text(PRICE)?.and_then(Value::cell).and_then(|price| price.amount().ok());
        let region = row.text(REGION)?.and_then(Value::cell).map(|region| region.as_written().to_owned());
        let details =
            Details { name: text(NAME)?, image_url: text(IMAGE_URL)?, price, address: text(ADDRESS)?, region };
        let is_listed = row.text(STATUS)?.is_some_and(|status| self.settings.is_listed(status));
        Ok((text(ID)?.unwrap_or_default(), is_listed.then_some(details)))
    }

    /// What stands in for the ranking while Redis is unavailable.
    pub async fn newest_listed(
        &self,
        region: Option<&str>,
        offset: usize,
        limit: usize,
    ) -> StoreResult<Vec<(String, Details)>> {
        let Some(source) = &self.source else { return Ok(Vec::new()) };
        if region.is_some() && source.lacks("region").await? {
            return Ok(Vec::new());
        }
        let dialect = source.dialect();
        let statuses = &self.settings.listed_statuses;
        let params: Vec<Param> = statuses.iter().map(|status| status.trim()).chain(region).map(Param::text).collect();
        let marks: Vec<String> = (1..=statuses.len()).map(|n| format!("upper({})", dialect.mark(n))).collect();
        let in_region =
            region.map(|_| format!("and trim({}) = {}", dialect.as_text("q.region"), dialect.mark(params.len())));
        // SQLite and MySQL put nulls last by themselves, and MySQL lacks this syntax.
        let nulls = if dialect == Dialect::Postgres { "nulls last" } else { "" };
        let tail = format!(
            "where upper(trim({})) in ({}) {} order by q.created_at desc {nulls}, q.id desc limit {limit} offset {offset}",
            dialect.as_text("q.status"),
            marks.join(", "),
            in_region.unwrap_or_default()
        );
        let mut newest = Vec::new();
        let add =
            |row: &Cells<'_>| self.read(row).map(|(id, details)| newest.extend(details.map(|details| (id, details))));
        source.each(Select::Where(&tail, &params), add).await?;
        Ok(newest)
    }
}
