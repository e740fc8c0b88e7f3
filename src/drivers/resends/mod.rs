//! Lets a projection take a record once although it is in the log several times: as a repeated request, or as a dead
//! letter and its mends. The projection's shelves list what it has taken, and are committed with its batches.

mod pages;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;

pub use self::pages::MendPage;
use self::pages::{Counted, PostPage, REPEAT_WINDOW, RejectedRecord};
use crate::calendar::{DateRange, Moment};
use crate::pipeline::{Outcome, Shelves, Verdict};
use crate::sources::kafka::{Cursor, Mend, Origin, PostMark, Resend};
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Checkpoint, Checkpoints, CompareAndSet, Shelf};
use crate::stores::kafka::Partition;

/// How many pages a batch may load. Each changed page is one update in the commit.
const MAX_PAGES: usize = 500;
/// After so many entries were written, about a thousand are swept. So the sweep outruns the writing.
const WRITES_PER_SWEEP: usize = 200;
/// How long a request stays on the shelf after its window has ended.
const SWEEP_MARGIN: i64 = Moment::HOUR;

/// The entries of one shelf that the batch has needed.
struct Loaded<T> {
    shelf: Shelf,
    pages: HashMap<String, LoadedPage<T>>,
}

struct LoadedPage<T> {
    /// The page's text on the shelf; empty if the shelf lacks the page.
    stored: String,
    page: T,
    is_changed: bool,
}

impl<T: DeserializeOwned + Serialize + Default> Loaded<T> {
    fn new(shelf: Shelf) -> Self {
        Self { shelf, pages: HashMap::new() }
    }

    fn load(&mut self, name: &str, shelves: Option<&dyn Shelves>, runtime: &Handle) -> StoreResult<&T> {
        let loaded = match self.pages.entry(name.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(free) => {
                let stored = match shelves {
                    Some(shelves) => runtime.block_on(shelves.get(self.shelf, name))?,
                    None => String::new(),
                };
                free.insert(LoadedPage { page: pages::decode(&stored)?, stored, is_changed: false })
            }
        };
        Ok(&loaded.page)
    }

    fn change(&mut self, name: &str, change: impl FnOnce(&mut T)) {
        if let Some(loaded) = self.pages.get_mut(name) {
            change(&mut loaded.page);
            loaded.is_changed = true;
        }
    }

    fn updates(&self) -> impl Iterator<Item = CompareAndSet> {
        let changed = self.pages.iter().filter(|(_, loaded)| loaded.is_changed);
        changed.map(|(name, loaded)| self.shelf.change(name, &loaded.stored, &pages::encode(&loaded.page)))
    }
}

/// A record of a topic, as one projection meets it.
pub struct Arrival<'a> {
    pub partition: &'a Partition,
    pub offset: i64,
    pub sent_at: Moment,
    pub value: &'a [u8],
    pub resend: Option<&'a Resend>,
    /// This projection has written a dead letter for the record before.
    pub has_letter: bool,
}

/// Whether a projection takes a record, and what to note on the shelves once it has.
#[derive(Default)]
pub struct Admission {
    pub is_passed_over: bool,
    post: Option<Post>,
    stands_for: Option<StandIn>,
}

impl Admission {
    #[inline]
    fn passed_over() -> Self {
        Self { is_passed_over: true, ..Self::default() }
    }
}

/// The record of a request that an arrival is.
struct Post {
    page_name: String,
    mark: PostMark,
}

/// The rejected record that an arrival is, or mends.
struct StandIn {
    page_name: String,
    record: RejectedRecord,
    is_mend: bool,
}

pub struct Resends {
    projection: String,
    namespace: String,
    /// `None` if nothing is to be stored.
    shelves: Option<Arc<dyn Shelves>>,
    runtime: Handle,
    posts: Loaded<PostPage>,
    mends: Loaded<MendPage>,
    /// In a rebuild, the mends that are known beforehand. Their originals are passed over, even if they would be
    /// accepted now.
    pub known_mends: Arc<HashMap<String, MendPage>>,
    /// For a reading that looks for mends: all other records are passed over.
    pub takes_only_mends: bool,
    unswept_writes: usize,
    sweep_cursor: String,
}

impl Resends {
    pub fn new(projection: &str, namespace: &str, shelves: Option<Arc<dyn Shelves>>, runtime: &Handle) -> Self {
        Self {
            projection: projection.into(),
            namespace: namespace.into(),
            shelves,
            runtime: runtime.clone(),
            posts: Loaded::new(Shelf::Posts),
            mends: Loaded::new(Shelf::Mends),
            known_mends: Arc::default(),
            takes_only_mends: false,
            unswept_writes: 0,
            sweep_cursor: String::new(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.shelves.is_some() && self.posts.pages.len() + self.mends.pages.len() >= MAX_PAGES
    }

    #[inline]
    pub fn admit(&mut self, arrival: &Arrival<'_>) -> StoreResult<Admission> {
        if self.takes_only_mends && !matches!(arrival.resend, Some(Resend::Mend(_))) {
            return Ok(Admission::passed_over());
        }
        if arrival.resend.is_none() && !arrival.has_letter && self.known_mends.is_empty() {
            return Ok(Admission::default());
        }
        self.look_up(arrival)
    }

    fn look_up(&mut self, arrival: &Arrival<'_>) -> StoreResult<Admission> {
        let mut admission = Admission::default();
        match arrival.resend {
            Some(Resend::Mend(mend)) => return self.look_up_mend(mend, arrival.partition),
            Some(Resend::Post(mark)) => {
                let page_name = PostPage::name_of(mark.group);
                let page = self.posts.load(&page_name, self.shelves.as_deref(), &self.runtime)?;
                if page.has(mark.member, arrival.sent_at) {
                    return Ok(Admission::passed_over());
                }
                admission.post = Some(Post { page_name, mark: *mark });
            }
            None => {}
        }
        if !arrival.has_letter && self.known_mends.is_empty() {
            return Ok(admission);
        }

        // The record may be the original of a mend.
        let page_name = MendPage::name_of(arrival.partition, arrival.offset);
        let record = RejectedRecord { offset: arrival.offset, digest: Origin::digest_of(arrival.value) };
        let known = self.known_mends.get(&page_name).and_then(|page| page.0.get(&record));
        if known.is_some_and(|counted| counted.is_mend) {
            admission.is_passed_over = true;
        } else if arrival.has_letter || known.is_some() {
            self.mends.load(&page_name, self.shelves.as_deref(), &self.runtime)?;
            admission.stands_for = Some(StandIn { page_name, record, is_mend: false });
        }
        Ok(admission)
    }

    /// A mend is passed over if it is meant for others, or if its original or another mend has counted already.
    fn look_up_mend(&mut self, mend: &Mend, partition: &Partition) -> StoreResult<Admission> {
        if mend.namespace != self.namespace || !mend.projections.contains(&self.projection) {
            return Ok(Admission::passed_over());
        }

        let record = RejectedRecord { offset: mend.origin.offset, digest: mend.origin.digest };
        let page_name = MendPage::name_of(partition, record.offset);
        let page = self.mends.load(&page_name, self.shelves.as_deref(), &self.runtime)?;
        Ok(Admission {
            is_passed_over: page.0.contains_key(&record),
            post: None,
            stands_for: Some(StandIn { page_name, record, is_mend: true }),
        })
    }

    /// Notes how an admitted record has ended. A request's record counts as taken even if it is rejected, so that a
    /// repeat makes no second dead letter.
    #[inline]
    pub fn note(&mut self, admission: &Admission, verdict: &Verdict, partition: &Partition, sent_at: Moment) {
        if let Some(Post { page_name, mark }) = &admission.post
            && (self.shelves.is_some() || admission.is_passed_over || matches!(verdict, Verdict::Rejected(_)))
        {
            self.posts.change(page_name, |page| page.add(mark.member, partition, sent_at));
        }

        let Some(StandIn { page_name, record, is_mend }) = &admission.stands_for else { return };
        if admission.is_passed_over {
            return;
        }
        let day = match verdict {
            Verdict::Taken(Outcome::Applied(when)) => when.map(|when| when.day),
            Verdict::Taken(_) | Verdict::Nothing if *is_mend => None,
            _ => return,
        };
        self.mends.change(page_name, |page| {
            page.0.insert(*record, Counted { is_mend: *is_mend, day });
        });
    }

    /// What to commit with the batch.
    pub fn updates(&self) -> Vec<CompareAndSet> {
        if self.shelves.is_none() {
            return Vec::new();
        }
        self.posts.updates().chain(self.mends.updates()).collect()
    }

    /// Forgets the loaded pages, after a commit or when the batch is dropped.
    pub fn clear(&mut self) {
        self.unswept_writes += self.posts.pages.values().filter(|loaded| loaded.is_changed).count();
        self.posts.pages.clear();
        self.mends.pages.clear();
    }

    /// For a reading that stores nothing: keeps only the pages on which something was noted.
    pub fn drop_unchanged(&mut self) {
        self.posts.pages.retain(|_, loaded| loaded.is_changed);
        self.mends.pages.retain(|_, loaded| loaded.is_changed);
    }

    /// Adds the mends that a reading which stores nothing has met.
    pub fn add_mends_to(&self, mends: &mut HashMap<String, MendPage>) {
        for (name, loaded) in &self.mends.pages {
            mends.entry(name.clone()).or_default().0.extend(loaded.page.0.clone());
        }
    }

    pub fn is_sweep_due(&self) -> bool {
        self.unswept_writes >= WRITES_PER_SWEEP
    }

    /// Sweeps the next part of the shelf of posts, and returns updates that delete the requests which no record can
    /// repeat any more. A request goes once its partition has been read past its window. The clock does not decide,
    /// since a repeat may lie unread in the log. `cursors` must be committed.
    pub fn sweep(&mut self, stored: &Checkpoints, cursors: &[Cursor]) -> StoreResult<Vec<CompareAndSet>> {
        let Some(shelves) = &self.shelves else { return Ok(Vec::new()) };

        let mut newest_by_partition: HashMap<String, Option<Moment>> = HashMap::new();
        for (field, text) in stored.iter().filter(|(field, _)| Partition::parse(field).is_some()) {
            newest_by_partition.insert(field.clone(), Checkpoint::decode(Some(text))?.newest);
        }
        for cursor in cursors {
            newest_by_partition.insert(cursor.partition.to_string(), cursor.checkpoint.newest);
        }

        let found = self.runtime.block_on(shelves.page(Shelf::Posts, &self.sweep_cursor))?;
        self.sweep_cursor = found.next.unwrap_or_default();
        self.unswept_writes = self.unswept_writes.saturating_sub(WRITES_PER_SWEEP);

        let mut deletions = Vec::new();
        for (name, text) in found.entries {
            let page: PostPage = pages::decode(&text)?;
            let read_until = newest_by_partition.get(&page.source).copied().flatten().unwrap_or_default();
            if read_until.0 > page.sent_at + REPEAT_WINDOW + SWEEP_MARGIN {
                deletions.push(Shelf::Posts.change(&name, &text, ""));
            }
        }
        Ok(deletions)
    }
}

/// The pages of the shelf of mends, by name. A damaged page is left out, since a rebuild is the fix for it.
pub async fn read_mends(shelves: &dyn Shelves) -> StoreResult<HashMap<String, MendPage>> {
    let entries = shelves.all(Shelf::Mends).await?;
    let mut mends: HashMap<String, MendPage> = HashMap::new();
    for (name, text) in entries {
        if let Ok(page) = pages::decode(&text) {
            mends.insert(name, page);
        }
    }
    Ok(mends)
}

/// For a rebuild of only some days: updates that make the staged shelf list the mends of the figures that will stand
/// after the swap.
pub async fn merge_mends(
    live: &dyn Shelves,
    staged: &dyn Shelves,
    range: DateRange,
) -> StoreResult<Vec<CompareAndSet>> {
    let is_replaced = |counted: &Counted| counted.day.is_some_and(|day| range.contains(day));
    let staged_texts = staged.all(Shelf::Mends).await?;
    let mut merged = read_mends(live).await?;

    for page in merged.values_mut() {
        page.0.retain(|_, counted| !is_replaced(counted));
    }
    for (name, text) in &staged_texts {
        let page: MendPage = pages::decode(text)?;
        let taken = page.0.into_iter().filter(|(_, counted)| counted.is_mend || is_replaced(counted));
        merged.entry(name.clone()).or_default().0.extend(taken);
    }

    let mut updates = Vec::new();
    for (name, page) in &merged {
        let staged_text = staged_texts.get(name).map_or("", String::as_str);
        let merged_text = pages::encode(page);
        if merged_text != staged_text {
            updates.push(Shelf::Mends.change(name, staged_text, &merged_text));
        }
    }
    Ok(updates)
}
