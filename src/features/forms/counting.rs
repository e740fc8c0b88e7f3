//! Feeds a form's applicants to a tally, without holding them all in memory. `read_counts` (managed mode) and
//! `count_rows` (external mode) both return the time of the first submission.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::tally::{Application, MAX_COUNTED_FACULTIES, Tally};
use crate::calendar::Moment;
use crate::stores::StoreResult;
use crate::stores::sql::{Cells, Connection, Param, Row, Select, Source, SourceSpec};

pub static APPLICATIONS: SourceSpec = SourceSpec {
    name: "applications",
    managed: "select * from tallyd_applications",
    columns: &["form_id", "id", "gender", "faculty", "admission_year", "submitted_at", "withdrawn_at", "answers"],
    optional: &["answers"],
};

// Indexes into the columns of `APPLICATIONS`.
const ID: usize = 1;
const GENDER: usize = 2;
const FACULTY: usize = 3;
const ADMISSION_YEAR: usize = 4;
const SUBMITTED_AT: usize = 5;
const WITHDRAWN_AT: usize = 6;
const ANSWERS: usize = 7;

// Indexes into the columns of `counts_query`.
const FIELD: usize = 0;
const VALUE: usize = 1;
const PEOPLE: usize = 2;

/// Returns `None` if the application has not been submitted.
fn read_application(row: &Cells<'_>) -> StoreResult<Option<Application>> {
    let Some(submitted_at) = row.time(SUBMITTED_AT)? else { return Ok(None) };
    let text = |column: usize| row.text(column).map(|text| text.map(str::to_owned));
    Ok(Some(Application {
        submitted_at,
        id: text(ID)?.unwrap_or_default(),
        gender: text(GENDER)?,
        faculty: text(FACULTY)?,
        admission_year: row.int(ADMISSION_YEAR)?,
        withdrawn_at: row.time(WITHDRAWN_AT)?,
        answers: text(ANSWERS)?,
    }))
}

fn read_managed_application(row: &dyn Row) -> StoreResult<Option<Application>> {
    read_application(&Cells::managed(row))
}

/// The start of a quarter of an hour, from the number that `count.sql` gives the quarter.
fn quarter_start(number: &str) -> Option<Moment> {
    Some(Moment(number.parse::<i64>().ok()? * Moment::HOUR / 4))
}

/// Reads the counts that commits maintain, and the few rows in which the released figures differ from those counts.
pub async fn read_counts(source: &Source, form_id: &str, tally: &mut Tally<'_>) -> StoreResult<Option<Moment>> {
    let read = async |mut connection: Connection| {
        connection.begin_reading().await?;
        let submissions = add_counts(&mut connection, form_id, tally).await?;
        correct_for_release(&mut connection, form_id, tally, submissions).await?;

        let sql = "select submitted_at from tallyd_applications where form_id = $1 and submitted_at is not null \
            order by submitted_at limit 1";
        let first_submitted_at = connection.number(sql, &[Param::text(form_id)]).await?;
        connection.script("commit").await?;
        connection.release_with(if submissions > 0 { Some(Moment(first_submitted_at)) } else { None })
    };
    source.read_managed(read).await
}

/// Returns the number of submissions, withdrawn or not.
async fn add_counts(connection: &mut Connection, form_id: &str, tally: &mut Tally<'_>) -> StoreResult<u64> {
    let answer_fields: Vec<String> = tally.question_keys().map(|key| format!("answers.{key}")).collect();
    let mut params = vec![Param::text(form_id)];
    for field in ["submissions", "quarter", "gender", "year"] {
        params.push(Param::text(field));
    }
    for field in &answer_fields {
        params.push(Param::text(field));
    }

    let mut submissions = 0;
    let add = |row: &dyn Row| {
        let field = row.text(FIELD)?.unwrap_or_default();
        let value = row.text(VALUE)?.unwrap_or_default();
        let people = row.int(PEOPLE)?.unwrap_or(0);
        match field {
            "submissions" => submissions = people as u64,
            "quarter" => {
                if let Some(submitted_at) = quarter_start(value) {
                    tally.add_applicants(submitted_at, people);
                }
            }
            "gender" => tally.add_gender(Some(value), people),
            "faculty" => tally.add_faculty(Some(value), people),
            "year" => {
                let (year, quarter) = value.split_once(' ').unwrap_or((value, ""));
                tally.add_admission_year(year.parse().ok(), quarter_start(quarter), people);
            }
            _ => {
                if let Some(question_index) = answer_fields.iter().position(|name| name == field) {
                    let json: serde_json::Value = serde_json::from_str(value).unwrap_or_default();
                    tally.add_answer(question_index, &json, people);
                }
            }
        }
        Ok(())
    };
    connection.each(&counts_query(params.len()), &params, add).await?;
    Ok(submissions)
}

/// Selects the counts of the fields that the parameters from `$2` on name, and those of the largest faculties.
fn counts_query(param_count: usize) -> String {
    let marks: Vec<String> = (2..=param_count).map(|number| format!("${number}")).collect();
    let marks = marks.join(", ");
    let select = "select field, value, people from tallyd_counts where form_id = $1 and field";
    // One more faculty than is counted tells the tally that some are left out.
    let faculties = format!("{select} = 'faculty' order by people desc, value limit {}", MAX_COUNTED_FACULTIES + 1);
    format!("{select} in ({marks}) union all select * from ({faculties}) largest")
}

/// Gives the tally the submissions and the withdrawals that came after the last whole step.
async fn correct_for_release(
    connection: &mut Connection,
    form_id: &str,
    tally: &mut Tally<'_>,
    submissions: u64,
) -> StoreResult<()> {
    let columns = APPLICATIONS.columns.join(", ");
    let select = format!("select {columns} from tallyd_applications where form_id = $1");

    // The one further submission is the last that is released.
    let count = submissions % tally.release_step() + 1;
    let sql = format!("{select} and submitted_at is not null order by submitted_at desc, id desc limit {count}");
    let rows = connection.all(&sql, &[Param::text(form_id)], read_managed_application).await?;
    let latest: Vec<Application> = rows.into_iter().flatten().collect();
    let Some(last_released) = tally.begin_release(submissions, latest) else { return Ok(()) };

    let sql = format!("{select} and withdrawn_at > $2");
    let params = [Param::text(form_id), Param::int(last_released.submitted_at.0)];
    let restore = |row: &dyn Row| {
        if let Some(application) = read_managed_application(row)? {
            tally.restore_withdrawn(&application, &last_released);
        }
        Ok(())
    };
    connection.each(&sql, &params, restore).await
}

/// Counts the rows of the user's own table, in one pass.
pub async fn count_rows(source: &Source, form_id: &str, tally: &mut Tally<'_>) -> StoreResult<Option<Moment>> {
    let mut scan = Scan::default();
    let add = |row: &Cells<'_>| {
        if let Some(application) = read_application(row)? {
            scan.add(application, tally);
        }
        Ok(())
    };
    source.each(Select::Keys(&[form_id]), add).await?;

    let latest = scan.latest.into_iter().map(|Reverse(application)| application).collect();
    if let Some(last_released) = tally.begin_release(scan.submissions, latest) {
        for application in &scan.withdrawn {
            tally.restore_withdrawn(application, &last_released);
        }
    }
    Ok(scan.first_submitted_at)
}

/// What a pass over a form's rows remembers for the release. The rows come in any order.
#[derive(Default)]
struct Scan {
    submissions: u64,
    first_submitted_at: Option<Moment>,
    /// The latest submissions, at most one step of them.
    latest: BinaryHeap<Reverse<Application>>,
    /// The applications that may have been withdrawn after the last whole step.
    withdrawn: Vec<Application>,
}

impl Scan {
    fn add(&mut self, application: Application, tally: &mut Tally<'_>) {
        self.submissions += 1;
        if self.first_submitted_at.is_none_or(|first| application.submitted_at < first) {
            self.first_submitted_at = Some(application.submitted_at);
        }
        match application.withdrawn_at {
            None => tally.add(&application, 1),
            Some(_) => self.withdrawn.push(application.clone()),
        }

        let step = tally.release_step();
        self.latest.push(Reverse(application));
        if self.latest.len() as u64 > step
            && let Some(Reverse(dropped)) = self.latest.pop()
        {
            self.prune_withdrawn(dropped.submitted_at, step);
        }
    }

    /// The last whole step ends after `released_until`, so the withdrawals up to that time are released already.
    /// The list is pruned only when it is full, which keeps the work for each row constant on average.
    fn prune_withdrawn(&mut self, released_until: Moment, step: u64) {
        if self.withdrawn.len() < self.withdrawn.capacity() {
            return;
        }
        self.withdrawn.retain(|application| step > 1 && application.withdrawn_at > Some(released_until));
        self.withdrawn.reserve(self.withdrawn.len() + 1);
    }
}
