//! The background work of a mirror, which runs from a ranking's first read until the ranking is no longer read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Mirror;
use super::copies::BoardName;
use crate::reader::content::Failure;

const PAUSE: Duration = Duration::from_millis(500);
/// How long a large directory is refreshed between two pauses.
const REFRESH_FOR: Duration = Duration::from_millis(170);
/// How long copies are worked on before the logs are followed again.
const COPY_FOR: Duration = Duration::from_millis(500);
/// A copy that is not read for this long is dropped.
pub const IDLE_TIME: Duration = Duration::from_secs(600);
const SWEEP_EVERY: Duration = Duration::from_secs(60);
const ITEMS_PER_SWEEP: usize = 20_000;
/// A copy with fewer changed items waits for its next reader.
const MAX_CHANGED_ITEMS: usize = 2000;

impl Mirror {
    pub(super) async fn keep(self: Arc<Self>) {
        let mut sweep_at = Instant::now() + SWEEP_EVERY;
        while !self.end_if_idle().await {
            // The next reader meets any failure itself.
            let has_work_left = self.catch_up().await.unwrap_or(false);
            if has_work_left {
                continue;
            }

            if Instant::now() >= sweep_at {
                let mut state = self.state.lock().await;
                state.copies.drop_unread_for(IDLE_TIME);
                if !state.sweep(ITEMS_PER_SWEEP) {
                    sweep_at = Instant::now() + SWEEP_EVERY;
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Follows the logs, goes on with the copies that readers have left unfinished, and refreshes a large directory.
    /// Returns whether copies have work left.
    async fn catch_up(&self) -> Result<bool, Failure> {
        let began = Instant::now();
        while !self.state.lock().await.follow(began).await? {}

        let busy_boards: Vec<BoardName> = {
            let state = self.state.lock().await;
            let busy =
                state.copies.all().filter(|copy| copy.as_of.is_none() || copy.changed_count() > MAX_CHANGED_ITEMS);
            busy.map(|copy| copy.name.clone()).collect()
        };
        let copying_ends = Instant::now() + COPY_FOR;
        for board in &busy_boards {
            loop {
                let mut state = self.state.lock().await;
                if state.copies.get(board).is_none_or(|copy| copy.as_of >= Some(began)) {
                    break;
                }
                if Instant::now() >= copying_ends {
                    return Ok(true);
                }
                state.update_copy(board).await?;
            }
        }

        let refreshing_ends = Instant::now() + REFRESH_FOR;
        while Instant::now() < refreshing_ends {
            let state = &mut *self.state.lock().await;
            if !state.has_large_directory() || !state.listings.needs_refresh(began) {
                break;
            }
            state.listings.refresh_some(&mut state.copies).await?;
        }
        Ok(false)
    }
}
