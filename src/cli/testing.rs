//! `tallyd run` inside a test's process, on the test's clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;

use super::service::{self, Roles};
use crate::app::App;
use crate::calendar::Moment;
use crate::config::Settings;
use crate::stores::sql::Access;

/// Like the real process, a test does not wait long for a consumer to close.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(6);

/// A running service, which stops when this value is dropped.
pub struct Running {
    stop: CancellationToken,
    runtime: Option<Runtime>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.cancel();
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
        }
    }
}

/// `clock` holds Unix seconds.
pub fn run_with_clock(settings: &str, clock: Arc<AtomicI64>) -> Result<Running> {
    let now = move || Moment(clock.load(Ordering::Relaxed) * Moment::SECOND);
    let app = App::new(Settings::parse(settings, [])?, Access::Use, now)?;

    let runtime = Runtime::new()?;
    let stop = CancellationToken::new();
    runtime.spawn(service::run(app, Roles::Run, stop.clone()));
    Ok(Running { stop, runtime: Some(runtime) })
}
