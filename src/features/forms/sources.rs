//! What answers read of forms and applications, from tallyd's tables or the user's.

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

fn form(row: &Cells<'_>) -> StoreResult<Form> {
    let value = |column: usize| row.text(column).map(|text| text.and_then(Value::cell));
    let questions = value(4)?.map(Value::as_written).filter(|json| *json != "null").map(Question::read_all).transpose();
    Ok(Form {
        title: value(1)?.and(row.text(1)?).map(Into::into),
        opens_at: row.time(2)?,
        closes_at: row.time(3)?,
        visibility: value(5)?.map(Visibility::of),
        has_unreadable_questions: questions.is_err(),
        questions: questions.ok().flatten().unwrap_or_default(),
    })
}

impl Sources {
    /// `None`: there is no such form.
    pub(super) async fn compute(
        &self,
        id: &str,
        calendar: &Calendar,
        settings: &StatisticsSettings,
    ) -> StoreResult<Option<Tallied>> {
        let mut found = None;
        self.forms.each(Select::Keys(&[id]), |row| form(row).map(|form| found = Some(form))).await?;
        let is_known = found.is_some();
        let mut tally = Tally::new(found.unwrap_or_default(), calendar, settings);
        let first_at = match self.applications.is_managed() {
            // Every submission gives its form a row.
            true if !is_known => None,
            true => counting::read_counts(&self.applications, id, &mut tally).await?,
            false => counting::count_rows(&self.applications, id, &mut tally).await?,
        };
        Ok((is_known || first_at.is_some()).then(|| tally.finish(first_at)))
    }

    /// Forms that do not say have the visibility `usual`.
    pub(super) async fn list(
        &self,
        page: Select<'_>,
        calendar: &Calendar,
        usual: Visibility,
    ) -> StoreResult<Vec<ListedForm>> {
        let mut forms = Vec::new();
        let add = |row: &Cells<'_>| {
            let Form { title, opens_at, closes_at, visibility, .. } = form(row)?;
            let [opens_at, closes_at] = [opens_at, closes_at].map(|time| time.map(|time| calendar.local(time)));
            let form_id = row.text(0)?.unwrap_or_default().into();
            let statistics_visibility = visibility.unwrap_or(usual);
            forms.push(ListedForm { form_id, title, opens_at, closes_at, statistics_visibility });
            Ok(())
        };
        self.forms.each(page, add).await?;
        Ok(forms)
    }
}
