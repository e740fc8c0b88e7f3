//! A lock that pauses a projection's commits, for a swap or a change of retention. It lapses if its owner dies.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::stores::StoreResult;

/// How long commits wait for a holder that has died.
const HOLD_MILLIS: i64 = 5000;

/// Holds a projection's live commits back.
#[async_trait]
pub trait Hold: Send + Sync {
    /// For `millis` from now; 0 ends it. `false` while another has the hold, and for a `renewal` also if it
    /// has lapsed, since something may have been committed unnoticed.
    async fn set(&self, millis: i64, renewal: bool) -> StoreResult<bool>;

    async fn take(&self) -> StoreResult<bool> {
        self.set(HOLD_MILLIS, false).await
    }

    async fn renew(&self) -> StoreResult<bool> {
        self.set(HOLD_MILLIS, true).await
    }

    async fn release(&self) -> StoreResult<()> {
        self.set(0, true).await.map(drop)
    }
}

/// Renews the hold until it is dropped. Whoever relies on the hold finds out if that failed.
pub async fn keep_holding(hold: Arc<dyn Hold>) -> std::convert::Infallible {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        hold.renew().await.ok();
    }
}
