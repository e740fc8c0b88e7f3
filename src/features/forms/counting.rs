//! Feeds a form's applicants to a tally, without holding them all. `read_counts` (managed mode) and `count_rows`
//! (external mode) both return the time of the first submission.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::tally::{Application, MAX_COUNTED_FACULTIES, Tally, Trait};
use crate::calendar::Moment;
use crate::stores::StoreResult;
use crate::stores::sql::{Cells, Connection, Param, Row, Select, Source, SourceSpec};

pub static APPLICATIONS: SourceSpec = SourceSpec {
    name: "applications",
    managed: "select * from tallyd_applications",
    columns: &["form_id", "id", "gender", "faculty", "admission_year", "submitted_at", "withdrawn_at", "answers"],
    optional: &["answers"],
};

/// `None` if it has not been submitted.
fn application(row: &Cells<'_>) -> StoreResult<Option<Application>> {
    let Some(submitted_at) = row.time(5)? else { return Ok(None) };
    let text = |column: usize| row.text(column).map(|text| text.map(str::to_owned));
    Ok(Some(Application {
        submitted_at,
        id: text(1)?.unwrap_or_default(),
        gender: text(2)?,
        faculty: text(3)?,
        admission_year: row.int(4)?,
        withdrawn_at: row.time(6)?,
        answers: text(7)?,
    }))
}

/// As `count.sql` numbers them.
fn quarter_of_an_hour(number: &str) -> Option<Moment> {
    Some(Moment(number.parse::<i64>().ok()? * Moment::HOUR / 4))
}

/// From the counts that commits keep, and the few rows in which the released figures differ from them.
pub async fn read_counts(source: &Source, form_id: &str, tally: &mut Tally<'_>) -> StoreResult<Option<Moment>> {
    let read = async |mut connection: Connection| {
        connection.begin_reading().await?;
        let submissions = add_counts(&mut connection, form_id, tally).await?;
        let form = [Param::text(form_id)];
        let columns = APPLICATIONS.columns.join(", ");
        let from = "from tallyd_applications where form_id = $1";
        let read = |row: &dyn Row| application(&Cells::managed(row, &APPLICATIONS));
        let submitted = format!("{from} and submitted_at is not null");
        let count = submissions % tally.release_step() + 1;
        let latest = format!("select {columns} {submitted} order by submitted_at desc, id desc limit {count}");
        let latest = connection.all(&latest, &form, read).await?.into_iter().flatten().collect();
        if let Some(last) = tally.release(submissions, latest) {
            let add =
                |row: &dyn Row| read(row).map(|found| found.iter().for_each(|it| tally.release_withdrawn(it, &last)));
            let params = [Param::text(form_id), Param::int(last.submitted_at.0)];
            connection.each(&format!("select {columns} {from} and withdrawn_at > $2"), &params, add).await?;
        }
        let first_at =
            connection.number(&format!("select submitted_at {submitted} order by submitted_at limit 1"), &form).await?;
        connection.script("commit").await?;
        connection.finish((submissions > 0).then_some(Moment(first_at)))
    };
    source.read_managed(read).await
}

/// Returns the number of submissions, withdrawn or not.
async fn add_counts(connection: &mut Connection, form_id: &str, tally: &mut Tally<'_>) -> StoreResult<u64> {
    let answers = Vec::from_iter(tally.question_keys().map(|key| format!("answers.{key}")));
    let fields = ["submissions", "quarter", "gender", "year"].into_iter().chain(answers.iter().map(String::as_str));
    let params = Vec::from_iter([form_id].into_iter().chain(fields).map(Param::text));
    let marks = Vec::from_iter((2..=params.len()).map(|number| format!("${number}"))).join(", ");
    let select = "select field, value, people from tallyd_counts where form_id = $1 and field";
    // One more than is counted, so that the tally knows of the rest.
    let faculties = format!("{select} = 'faculty' order by people desc, value limit {}", MAX_COUNTED_FACULTIES + 1);
    let mut submissions = 0;
    let add = |row: &dyn Row| {
        let field = row.text(0)?.unwrap_or_default();
        let value = row.text(1)?.unwrap_or_default();
        let people = row.int(2)?.unwrap_or(0);
        match field {
            "submissions" => submissions = people as u64,
            "quarter" => quarter_of_an_hour(value).into_iter().for_each(|time| tally.add_applicants(time, people)),
            "gender" => tally.add_trait(Trait::Gender(Some(value)), people),
            "faculty" => tally.add_trait(Trait::Faculty(Some(value)), people),
            "year" => {
                let (year, quarter) = value.split_once(' ').unwrap_or((value, ""));
                tally.add_trait(Trait::AdmissionYear(year.parse().ok(), quarter_of_an_hour(quarter)), people);
            }
            _ => {
                let json = serde_json::from_str(value).unwrap_or_default();
                answers
                    .iter()
                    .position(|name| name == field)
                    .into_iter()
                    .for_each(|at| tally.add_trait(Trait::Answer(at, &json), people));
            }
        }
        Ok(())
    };
    connection
        .each(&format!("{select} in ({marks}) union all select * from ({faculties}) largest"), &params, add)
        .await?;
    Ok(submissions)
}

/// From the user's own table, in one pass.
pub async fn count_rows(source: &Source, form_id: &str, tally: &mut Tally<'_>) -> StoreResult<Option<Moment>> {
    let mut submissions = 0;
    let mut first_at = None::<Moment>;
    let step = tally.release_step();
    let mut latest = BinaryHeap::<Reverse<Application>>::new();
    let mut withdrawn = Vec::<Application>::new();
    let add = |row: &Cells<'_>| {
        let Some(application) = application(row)? else { return Ok(()) };
        submissions += 1;
        first_at = Some(first_at.map_or(application.submitted_at, |first| first.min(application.submitted_at)));
        match application.withdrawn_at {
            None => tally.add(&application, 1),
            Some(_) => withdrawn.push(application.clone()),
        }
        latest.push(Reverse(application));
        // The last whole step ends after the one that drops out here, so earlier withdrawals are released already.
        let dropped = (latest.len() as u64 > step).then(|| latest.pop()).flatten();
        if let Some(Reverse(dropped)) = dropped.filter(|_| withdrawn.len() == withdrawn.capacity()) {
            withdrawn.retain(|it| step > 1 && it.withdrawn_at > Some(dropped.submitted_at));
            withdrawn.reserve(withdrawn.len() + 1);
        }
        Ok(())
    };
    source.each(Select::Keys(&[form_id]), add).await?;
    if let Some(last) = tally.release(submissions, latest.into_iter().map(|Reverse(it)| it).collect()) {
        withdrawn.iter().for_each(|application| tally.release_withdrawn(application, &last));
    }
    Ok(first_at)
}
