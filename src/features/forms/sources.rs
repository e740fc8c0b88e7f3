//! Reads forms and applications for answers, from tallyd's tables or from the user's.

use chrono::{DateTime, FixedOffset};
use serde::Serialize;
use utoipa::ToSchema;

use super::counting;
use super::questions::Question;
use super::settings::{StatisticsSettings, Visibility};
use super::tally::{Form, Tallied, Tally};
use crate::calendar::Calendar;
use crate::decode::Value;
use crate::stores::StoreResult;
use crate::stores::sql::{Cells, Select, Source, SourceSpec};

pub static FORMS: SourceSpec = SourceSpec {
    name: "forms",
    managed: "select tallyd_forms.*, case is_private when 1 then 'private' when 0 then 'public' end as statistics_visibility \
        from tallyd_forms left join tallyd_visibility on tallyd_visibility.id = tallyd_forms.id",
    columns: &["id", "title", "opens_at", "closes_at", "questions", "statistics_visibility"],
    optional: &["questions", "statistics_visibility"],
};

// Indexes into the columns of `FORMS`.
const ID: usize = 0;
const TITLE: usize = 1;
const OPENS_AT: usize = 2;
const CLOSES_AT: usize = 3;
const QUESTIONS: usize = 4;
const VISIBILITY: usize = 5;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListedForm {
    pub form_id: String,
    title: Option<String>,
    opens_at: Option<DateTime<FixedOffset>>,
    closes_at: Option<DateTime<FixedOffset>>,
    statistics_visibility: Visibility,
}

#[derive(Clone)]
pub struct Sources {
    pub forms: Source,
    pub applications: Source,
}

fn read_form(row: &Cells<'_>) -> StoreResult<Form> {
    let questions = match row.text(QUESTIONS)?.and_then(Value::cell).map(Value::as_written) {
        None | Some("null") => Ok(Vec::new()),
        Some(json) => Question::read_all(json),
    };
    Ok(Form {
        title: row.text(TITLE)?.filter(|title| Value::cell(title).is_some()).map(str::to_owned),
        opens_at: row.time(OPENS_AT)?,
        closes_at: row.time(CLOSES_AT)?,
        visibility: row.text(VISIBILITY)?.and_then(Value::cell).map(Visibility::of),
        has_unreadable_questions: questions.is_err(),
        questions: questions.unwrap_or_default(),
    })
}

impl Sources {
    /// Returns `None` if there is no such form.
    pub(super) async fn tally(
        &self,
        form_id: &str,
        calendar: &Calendar,
        settings: &StatisticsSettings,
    ) -> StoreResult<Option<Tallied>> {
        let mut form: Option<Form> = None;
        let keep = |row: &Cells<'_>| {
            form = Some(read_form(row)?);
            Ok(())
        };
        self.forms.each(Select::Keys(&[form_id]), keep).await?;

        let has_row = form.is_some();
        let is_managed = self.applications.is_managed();
        // In managed mode every submission gives its form a row.
        if is_managed && !has_row {
            return Ok(None);
        }

        let mut tally = Tally::new(form.unwrap_or_default(), calendar, settings);
        let first_submitted_at = if is_managed {
            counting::read_counts(&self.applications, form_id, &mut tally).await?
        } else {
            counting::count_rows(&self.applications, form_id, &mut tally).await?
        };
        if !has_row && first_submitted_at.is_none() {
            return Ok(None);
        }
        Ok(Some(tally.finish(first_submitted_at)))
    }

    pub(super) async fn list(
        &self,
        page: Select<'_>,
        calendar: &Calendar,
        default_visibility: Visibility,
    ) -> StoreResult<Vec<ListedForm>> {
        let mut forms = Vec::new();
        let add = |row: &Cells<'_>| {
            let form = read_form(row)?;
            forms.push(ListedForm {
                form_id: row.text(ID)?.unwrap_or_default().into(),
                title: form.title,
                opens_at: form.opens_at.map(|time| calendar.local(time)),
                closes_at: form.closes_at.map(|time| calendar.local(time)),
                statistics_visibility: form.visibility.unwrap_or(default_visibility),
            });
            Ok(())
        };
        self.forms.each(page, add).await?;
        Ok(forms)
    }
}
