//! A lock that pauses a projection's commits, for a swap or a change of retention. It lapses if its owner dies.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::stores::StoreResult;

/// How long commits wait for a holder that has died.
const HOLD_MILLIS: i64 = 5000;
const RENEW_EVERY: Duration = Duration::from_secs(1);

/// Holds a projection's live commits back.
#[async_trait]
pub trait Hold: Send + Sync {
    /// Makes the hold last for `millis` from now. A `millis` of 0 ends the hold.
    ///
    /// Returns `false` while another owner has the hold. A renewal also returns `false` if the hold has lapsed, since
    /// something may have been committed unnoticed.
    async fn set(&self, millis: i64, is_renewal: bool) -> StoreResult<bool>;

    async fn take(&self) -> StoreResult<bool> {
        self.set(HOLD_MILLIS, false).await
    }

    async fn renew(&self) -> StoreResult<bool> {
        self.set(HOLD_MILLIS, true).await
    }

    async fn release(&self) -> StoreResult<()> {
        self.set(0, true).await?;
        Ok(())
    }
}

/// Renews the hold until this future is dropped. A failed renewal is ignored here, because the write that relies on
/// the hold checks the hold itself.
pub async fn keep_holding(hold: Arc<dyn Hold>) -> std::convert::Infallible {
    loop {
        tokio::time::sleep(RENEW_EVERY).await;
        hold.renew().await.ok();
    }
}
