//! What answers read of forms and applications, from tallyd's tables or the user's.

use chrono::{DateTime, FixedOffset};
use serde::Serialize;
use utoipa::ToSchema;

use super::tally::{Application, Statistics, Tally};
use crate::calendar::Calendar;
use crate::decode::Value;
use crate::stores::StoreResult;
use crate::stores::sql::{Cells, Select, Source, SourceSpec};

pub static FORMS: SourceSpec = SourceSpec {
    name: "forms",
    managed: "select * from tallyd_forms",
    columns: &["id", "title", "opens_at", "closes_at"],
    optional: &[],
};

pub static APPLICATIONS: SourceSpec = SourceSpec {
    name: "applications",
    managed: "select * from tallyd_applications",
    columns: &["form_id", "id", "gender", "faculty", "admission_year", "submitted_at", "withdrawn_at"],
    optional: &[],
};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListedForm {
    pub form_id: String,
    title: Option<String>,
    opens_at: Option<DateTime<FixedOffset>>,
    closes_at: Option<DateTime<FixedOffset>>,
}

#[derive(Clone)]
pub struct Sources {
    pub forms: Source,
    pub applications: Source,
}

impl Sources {
    /// `None`: there is no such form.
    pub(super) async fn compute(
        &self,
        id: &str,
        calendar: &Calendar,
        release_step: u32,
    ) -> StoreResult<Option<Statistics>> {
        let (mut bounds, mut tally) = (None, Tally::new(calendar));
        let read_bounds = |row: &Cells<'_>| {
            bounds = Some((row.time(2)?, row.time(3)?));
            Ok(())
        };
        self.forms.each(Select::Keys(&[id]), read_bounds).await?;
        let add = |row: &Cells<'_>| {
            if let Some(submitted_at) = row.time(5)? {
                let (id, gender, faculty) = (row.text(1)?.unwrap_or_default(), row.text(2)?, row.text(3)?);
                tally.add(&Application {
                    id,
                    gender,
                    faculty,
                    admission_year: row.int(4)?,
                    submitted_at,
                    withdrawn_at: row.time(6)?,
                });
            }
            Ok(())
        };
        self.applications.each(Select::Keys(&[id]), add).await?;
        Ok((bounds.is_some() || !tally.is_empty()).then(|| tally.finish(bounds.unwrap_or_default(), release_step)))
    }

    pub(super) async fn list(
        &self,
        after: Option<&str>,
        limit: usize,
        calendar: &Calendar,
    ) -> StoreResult<Vec<ListedForm>> {
        let mut forms = Vec::new();
        let add = |row: &Cells<'_>| {
            let time = |column: usize| row.time(column).map(|moment| moment.map(|moment| calendar.local(moment)));
            let (form_id, title) = (
                row.text(0)?.unwrap_or_default().into(),
                row.text(1)?.filter(|title| Value::cell(title).is_some()).map(Into::into),
            );
            forms.push(ListedForm { form_id, title, opens_at: time(2)?, closes_at: time(3)? });
            Ok(())
        };
        self.forms.each(Select::Page { after, limit }, add).await?;
        Ok(forms)
    }
}
