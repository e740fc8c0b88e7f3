//! A store's reading zone is the global `time_zone`, in which its records' times without an offset are read. A store
//! with a zone of its own goes on when the reading zone changes, since most records have offsets. The store notes its
//! reading zone, so that the user is told of a change.

use super::PeriodStore;
use crate::stores::StoreResult;
use crate::stores::checkpoint::CompareAndSet;

/// A field of the meta hash. Without the field, the reading zone is the zone of the keyspace's days.
const FIELD: &str = "reading-zone";

impl PeriodStore {
    /// The update of the meta hash for figures that are all counted under the current settings.
    pub(super) async fn update_reading_zone(&self) -> StoreResult<CompareAndSet> {
        let stored = self.meta_field(FIELD).await?.unwrap_or_default();
        let current = self.calendar.global_zone.map_or("", |zone| zone.name());
        Ok(CompareAndSet::new(FIELD, stored, current))
    }

    /// A remark for the user, if the reading zone has changed since the figures were begun.
    pub async fn reading_zone_note(&self) -> StoreResult<Option<String>> {
        let Some(zone_of_days) = self.meta_field("zone").await? else { return Ok(None) };
        let stored = self.meta_field(FIELD).await?.unwrap_or(zone_of_days);
        let current = self.calendar.global_zone.unwrap_or(self.calendar.zone).name();
        if stored == current {
            return Ok(None);
        }

        Ok(Some(format!(
            "{} was counted while time_zone was {stored}, and times without an offset are now read in {current}; if \
            its records have such times, set time_zone back, or count them all the new way: `{}`",
            self.name,
            self.recount_command().await
        )))
    }
}
