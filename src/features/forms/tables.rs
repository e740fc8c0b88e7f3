//! The tables that form and application events fill.

use super::event::{Event, Form, MadePrivate, Submission};
use super::settings::Visibility;
use super::tally::{EARLIEST_ADMISSION_YEAR, gender_of};
use crate::calendar::Moment;
use crate::decode::{Fields, Id, typed_json};
use crate::pipeline::{People, Table, TableRows, TableSet, digest};
use crate::stores::sql::{Dialect, Param};

// Indexes into `TABLES`.
const FORMS: usize = 0;
const APPLICATIONS: usize = 1;
const VISIBILITY: usize = 2;

const LATEST_ADMISSION_YEAR: i64 = 9999;

const NULL_INT: Param = Param::Int(None);
const NULL_TEXT: Param = Param::Text(None);

/// The name of the projection.
pub const NAME: &str = "applications";

static TABLES: [Table; 3] = [
    Table {
        name: "tallyd_forms",
        key: &["id"],
        version: &["occurred_at", "digest"],
        newest: &["title", "opens_at", "closes_at", "questions"],
        earliest: &[],
        latest: &[],
        time: "occurred_at",
        total: Some(("forms", "1 = 1")),
        outlasts_rebuild: false,
    },
    // No digest: a submission sent again with the same time is a correction, so the later event wins.
    Table {
        name: "tallyd_applications",
        key: &["form_id", "id"],
        version: &["submitted_at"],
        newest: &["gender", "faculty", "admission_year", "answers"],
        earliest: &["withdrawn_at"],
        latest: &[],
        time: "coalesce(submitted_at, withdrawn_at)",
        total: Some(("applicants", "withdrawn_at is null")),
        outlasts_rebuild: false,
    },
    // A table of its own, since an event that does not name the visibility leaves it unchanged. At a tie,
    // private wins.
    Table {
        name: "tallyd_visibility",
        key: &["id"],
        version: &["occurred_at", "is_private"],
        newest: &[],
        earliest: &[],
        latest: &[],
        time: "occurred_at",
        total: None,
        outlasts_rebuild: true,
    },
];

static PEOPLE: People = People {
    table: APPLICATIONS,
    sums: "tallyd_counts",
    add_up,
    // A form that was known only through its applications is forgotten once they are all erased.
    tidy: "delete from tallyd_counts where people = 0;
        delete from tallyd_forms where occurred_at is null and id in ({changed})
        and not exists (select 1 from tallyd_counts where form_id = tallyd_forms.id);
        delete from tallyd_releases where form_id in ({changed}) and (
          not exists (select 1 from tallyd_counts where form_id = tallyd_releases.form_id)
          or is_exact = 1 and exists (
            select 1 from tallyd_erased where form_id = tallyd_releases.form_id and seq = {seq}))",
    // A release that was made of wrong rows, as under a wrong mapping, must not outlast those rows.
    before_swap:
        "delete from tallyd_releases where form_id in (
          select form_id from ({live} and form_id in (select form_id from tallyd_releases) except {staged}) gone
          union select form_id from ({staged} and form_id in (select form_id from tallyd_releases) except {live}) come)",
};

pub fn table_set() -> TableSet {
    let set = TableSet::new(NAME, &TABLES, |event, _| rows(event));
    TableSet { salvage: Some(salvaged_rows), people: Some(&PEOPLE), ..set }
}

/// Fills in `count.sql`. `rows` is the condition that selects the applications.
fn add_up(dialect: Dialect, rows: &str, sign: i8) -> String {
    let is_sqlite = dialect == Dialect::Sqlite;
    let answers = if is_sqlite { "answers" } else { "cast(answers as json)" };
    let answer_as_json = if is_sqlite {
        "case answer.type when 'text' then json_quote(answer.value) else answer.value end"
    } else {
        "cast(answer.value as text)"
    };

    let lines: Vec<&str> = include_str!("count.sql").lines().filter(|line| !line.starts_with("--")).collect();
    lines
        .join("\n")
        .replace("{answers}", answers)
        .replace("{answer}", answer_as_json)
        .replace("{sign}", &sign.to_string())
        .replace("{rows}", rows)
}

/// A row's cells follow its [`Table`]: `key`, `version`, `newest` and `earliest`.
fn rows(fields: Fields<'_>) -> Result<TableRows, String> {
    Ok(match &Event::read(fields)? {
        Event::Form(form) => {
            let row = form_row(form, fields.type_name());
            match form.statistics_visibility {
                Some(visibility) => {
                    vec![(FORMS, row), (VISIBILITY, visibility_row(&form.form_id, form.occurred_at, visibility))]
                }
                None => vec![(FORMS, row)],
            }
        }
        Event::Submission(submission) => {
            vec![(FORMS, empty_form_row(&submission.form_id)), (APPLICATIONS, submission_row(submission))]
        }
        Event::Withdrawal { form_id, application_id, withdrawn_at } => {
            vec![(APPLICATIONS, withdrawal_row(form_id, application_id, *withdrawn_at))]
        }
        // A row that is only a key erases the application.
        Event::Erasure { form_id, application_id } => {
            vec![(APPLICATIONS, vec![id_cell(form_id), id_cell(application_id)])]
        }
    })
}

fn salvaged_rows(fields: Fields<'_>) -> TableRows {
    let Some(form) = MadePrivate::read(fields) else { return Vec::new() };
    vec![(VISIBILITY, visibility_row(&form.form_id, form.occurred_at, Visibility::Private))]
}

fn form_row(form: &Form<'_>, type_name: &str) -> Vec<Param> {
    vec![
        id_cell(&form.form_id),
        Param::int(form.occurred_at.0),
        digest(&typed_json(type_name, form)),
        Param::Text(form.title.map(Into::into)),
        time_cell(form.opens_at),
        time_cell(form.closes_at),
        Param::Text(form.questions.as_ref().and_then(|questions| serde_json::to_string(questions).ok())),
    ]
}

/// Makes a form known, and loses to any `form.changed`.
fn empty_form_row(form_id: &Id<'_>) -> Vec<Param> {
    vec![id_cell(form_id), NULL_INT, NULL_INT, NULL_TEXT, NULL_INT, NULL_INT, NULL_TEXT]
}

fn visibility_row(form_id: &Id<'_>, occurred_at: Moment, visibility: Visibility) -> Vec<Param> {
    let is_private = i64::from(visibility == Visibility::Private);
    vec![id_cell(form_id), Param::int(occurred_at.0), Param::int(is_private)]
}

fn submission_row(submission: &Submission<'_>) -> Vec<Param> {
    // A number outside this range may be a student number in the wrong field.
    let plausible_years = EARLIEST_ADMISSION_YEAR..=LATEST_ADMISSION_YEAR;
    let answers = if submission.answers.is_empty() { None } else { serde_json::to_string(&submission.answers).ok() };
    vec![
        id_cell(&submission.form_id),
        id_cell(&submission.application_id),
        Param::int(submission.submitted_at.0),
        Param::Text(gender_of(submission.gender).map(Into::into)),
        Param::Text(submission.faculty.map(Into::into)),
        Param::Int(submission.admission_year.filter(|year| plausible_years.contains(year))),
        Param::Text(answers),
        time_cell(submission.withdrawn_at),
    ]
}

/// Sets only `withdrawn_at`.
fn withdrawal_row(form_id: &Id<'_>, application_id: &Id<'_>, withdrawn_at: Moment) -> Vec<Param> {
    let withdrawn_at = Param::int(withdrawn_at.0);
    vec![id_cell(form_id), id_cell(application_id), NULL_INT, NULL_TEXT, NULL_TEXT, NULL_INT, NULL_TEXT, withdrawn_at]
}

fn id_cell(id: &Id<'_>) -> Param {
    Param::text(id.as_str())
}

fn time_cell(moment: Option<Moment>) -> Param {
    Param::Int(moment.map(|moment| moment.0))
}
