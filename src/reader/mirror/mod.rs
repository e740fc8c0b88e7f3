//! Ranks a board's items among those that a catalog lists and that filters pass, and searches their labels.
//!
//! An exact `total` or rank depends on every item of the board, and Redis knows nothing of the catalog. So a process
//! scans a board once, when the board is first read, and looks each item up once. From then on it follows two logs, and
//! reads again only the items that either log names.
//!
//! ```text
//! the boards' log of changes ──▶ copies (scores, and a view in order for each selection)
//! the catalog's changes ───────▶ directory (each item's listing, facets and label)
//! ```
//!
//! All work is done in short steps under one fair lock, so no reader keeps the others waiting for long.

mod copies;
mod cut;
mod directory;
mod keeper;
mod listings;
mod order;
mod ranked_board;
mod request;
mod state;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use parking_lot::RwLock;

pub use self::copies::BoardName;
use self::directory::Directory;
pub use self::directory::Selection;
pub use self::ranked_board::Ranked;
use self::state::State;
use super::catalog::Catalog;
use crate::boards;
use crate::util::lock;

/// How long a read that has already failed waits for the state.
const WAIT_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Mirror {
    boards: Arc<boards::Reader>,
    catalog: Option<Arc<Catalog>>,
    /// Only the holder of `state` changes the directory. Others can read it while that holder waits for a store.
    /// The lock must be fair: a long pass takes it again and again, and would keep the holder out.
    directory: Arc<RwLock<Directory>>,
    state: tokio::sync::Mutex<State>,
    /// When the mirror was last asked for anything; `None` while it has no keeper.
    asked_at: Mutex<Option<Instant>>,
}

impl Mirror {
    pub fn new(boards: Arc<boards::Reader>, catalog: Option<Arc<Catalog>>) -> Arc<Self> {
        let directory: Arc<RwLock<Directory>> = Arc::default();
        let state = State::new(&boards, catalog.clone(), &directory).into();
        Arc::new(Self { boards, catalog, directory, state, asked_at: Mutex::default() })
    }

    /// Starts the keeper, if none is running.
    fn note_question(self: &Arc<Self>) {
        if lock(&self.asked_at).replace(Instant::now()).is_none() {
            tokio::spawn(self.clone().keep());
        }
    }

    /// Frees all memory if the mirror is no longer asked. Returns whether it did.
    async fn end_if_idle(&self) -> bool {
        let mut state = self.state.lock().await;
        if lock(&self.asked_at).take_if(|asked_at| asked_at.elapsed() >= keeper::IDLE_TIME).is_none() {
            return false;
        }
        *state = State::new(&self.boards, self.catalog.clone(), &self.directory);
        *self.directory.write() = Directory::default();
        true
    }

    /// For each item, whether the selection admits it: by the catalog if that may be asked and answers, and otherwise
    /// by what was last known.
    pub async fn are_selected(
        self: &Arc<Self>,
        items: &[String],
        selection: &Selection,
        may_ask_database: bool,
    ) -> Vec<bool> {
        self.note_question();
        if may_ask_database && let Ok(mut state) = tokio::time::timeout(WAIT_AFTER_FAILURE, self.state.lock()).await {
            let state = &mut *state;
            // The catalog's source logs a failure.
            state.listings.look_up(items, &mut state.copies).await.ok();
        }

        let directory = self.directory.read();
        let is_selected =
            |id: &String| directory.slot_of(id).is_some_and(|slot| selection.admits(directory.item(slot)));
        items.iter().map(is_selected).collect()
    }
}
