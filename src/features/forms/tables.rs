//! Forms and applications in SQL: the tables that events fill, and what answers read.

use chrono::{DateTime, FixedOffset};
use serde::Serialize;
use utoipa::ToSchema;

use super::tally::{Application, Statistics, Tally, gender_of};
use crate::calendar::{Calendar, Moment};
use crate::decode::{Event, Id, Stream};
use crate::pipeline::{Rows, Table, TableSet, digest};
use crate::stores::StoreResult;
use crate::stores::sql::{Cells, Param, Select, Source, SourceSpec};

pub static TABLES: TableSet = TableSet {
    stream: Stream::Applications,
    tables: &[
        Table {
            name: "tallyd_forms",
            key: &["id"],
            version: &["occurred_at", "digest"],
            newest: &["title", "opens_at", "closes_at"],
            earliest: &[],
            time: "occurred_at",
            total: ("forms", "1 = 1"),
        },
        // No digest: a submission sent again with the same time is a correction, so the later one wins.
        Table {
            name: "tallyd_applications",
            key: &["form_id", "id"],
            version: &["submitted_at"],
            newest: &["gender", "faculty", "admission_year"],
            earliest: &["withdrawn_at"],
            time: "coalesce(submitted_at, withdrawn_at)",
            total: ("applicants", "withdrawn_at is null"),
        },
    ],
    rows,
    evicts_by_id: true,
};

fn rows(event: Event<'_>) -> Rows {
    use Param::{Int, Text};
    let id = |id: &Id<'_>| Param::text(id.as_str());
    let time = |moment: Option<Moment>| Int(moment.map(|moment| moment.0));
    match &event {
        Event::Form(form) => {
            let (changed, title) = (time(Some(form.occurred_at)), Text(form.title.clone()));
            vec![(
                0,
                vec![id(&form.form_id), changed, digest(&event), title, time(form.opens_at), time(form.closes_at)],
            )]
        }
        Event::Submission(submission) => {
            let form = vec![id(&submission.form_id), Int(None), Int(None), Text(None), Int(None), Int(None)];
            let application = vec![
                id(&submission.form_id),
                id(&submission.application_id),
                time(Some(submission.submitted_at)),
                Text(gender_of(submission.gender.as_deref()).map(Into::into)),
                Text(submission.faculty.clone()),
                // Anything else may be a student number in the wrong field.
                Int(submission.admission_year.filter(|year| (1950..10_000).contains(year))),
                time(submission.withdrawn_at),
            ];
            vec![(0, form), (1, application)]
        }
        Event::Withdrawal { form_id, application_id, withdrawn_at } => {
            let withdrawn_at = time(Some(*withdrawn_at));
            vec![(1, vec![id(form_id), id(application_id), Int(None), Text(None), Text(None), Int(None), withdrawn_at])]
        }
        _ => Rows::new(),
    }
}

pub static FORMS: SourceSpec = SourceSpec {
    name: "forms",
    managed: "select * from tallyd_forms",
    columns: &["id", "title", "opens_at", "closes_at"],
};

pub static APPLICATIONS: SourceSpec = SourceSpec {
    name: "applications",
    managed: "select * from tallyd_applications",
    columns: &["form_id", "id", "gender", "faculty", "admission_year", "submitted_at", "withdrawn_at"],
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
            let (form_id, title) = (row.text(0)?.unwrap_or_default().into(), row.text(1)?.map(Into::into));
            forms.push(ListedForm { form_id, title, opens_at: time(2)?, closes_at: time(3)? });
            Ok(())
        };
        self.forms.each(Select::Page { after, limit }, add).await?;
        Ok(forms)
    }
}
