//! The tables that form and application events fill.

use super::event::{Event, MadePrivate};
use super::settings::Visibility;
use super::tally::gender_of;
use crate::calendar::Moment;
use crate::decode::{Fields, Id, typed_json};
use crate::pipeline::{People, Table, TableRows, TableSet, digest};
use crate::stores::sql::{Dialect, Param};

/// Their places in [`TABLES`].
const FORMS: usize = 0;
const APPLICATIONS: usize = 1;
const VISIBILITY: usize = 2;

pub static TABLES: TableSet = TableSet {
    name: "applications",
    tables: &[
        Table {
            name: "tallyd_forms",
            key: &["id"],
            version: &["occurred_at", "digest"],
            newest: &["title", "opens_at", "closes_at", "questions"],
            earliest: &[],
            time: "occurred_at",
            total: Some(("forms", "1 = 1")),
            outlasts_rebuild: false,
        },
        // No digest: a submission sent again with the same time is a correction, so the later one wins.
        Table {
            name: "tallyd_applications",
            key: &["form_id", "id"],
            version: &["submitted_at"],
            newest: &["gender", "faculty", "admission_year", "answers"],
            earliest: &["withdrawn_at"],
            time: "coalesce(submitted_at, withdrawn_at)",
            total: Some(("applicants", "withdrawn_at is null")),
            outlasts_rebuild: false,
        },
        // Apart from the form, since only an event that names the visibility changes it. At a tie, private wins.
        Table {
            name: "tallyd_visibility",
            key: &["id"],
            version: &["occurred_at", "is_private"],
            newest: &[],
            earliest: &[],
            time: "occurred_at",
            total: None,
            outlasts_rebuild: true,
        },
    ],
    rows,
    salvage: Some(salvaged_rows),
    people: Some(People {
        table: APPLICATIONS,
        sums: "tallyd_counts",
        add_up,
        // A form that was known only by the people who were erased is not known.
        tidy: "delete from tallyd_counts where people = 0;
            delete from tallyd_forms where occurred_at is null and id in ({changed})
            and not exists (select 1 from tallyd_counts where form_id = tallyd_forms.id);
            delete from tallyd_releases where form_id in ({changed}) and (
              not exists (select 1 from tallyd_counts where form_id = tallyd_releases.form_id)
              or is_exact = 1 and exists (
                select 1 from tallyd_erased where form_id = tallyd_releases.form_id and seq = {seq}))",
        // A release that was made of wrong rows, as under a wrong mapping, must not outlast them.
        before_swap: "delete from tallyd_releases where form_id in (
              select form_id from ({live} and form_id in (select form_id from tallyd_releases) except {staged}) gone
              union select form_id from ({staged} and form_id in (select form_id from tallyd_releases) except {live}) come)",
    }),
};

fn add_up(dialect: Dialect, rows: &str, sign: i8) -> String {
    // Each answer as JSON.
    let (answers, answer) = match dialect {
        Dialect::Sqlite => {
            ("answers", "case answer.type when 'text' then json_quote(answer.value) else answer.value end")
        }
        _ => ("cast(answers as json)", "cast(answer.value as text)"),
    };
    let statement = include_str!("count.sql").lines().filter(|line| !line.starts_with("--"));
    let statement = Vec::from_iter(statement).join("\n").replace("{answers}", answers).replace("{answer}", answer);
    statement.replace("{sign}", &sign.to_string()).replace("{rows}", rows)
}

fn visibility_row(form_id: &Id<'_>, at: Moment, visibility: Visibility) -> (usize, Vec<Param>) {
    let is_private = i64::from(visibility == Visibility::Private);
    (VISIBILITY, vec![Param::text(form_id.as_str()), Param::int(at.0), Param::int(is_private)])
}

fn salvaged_rows(fields: Fields<'_>) -> TableRows {
    Vec::from_iter(MadePrivate::read(fields).map(|form| visibility_row(&form.form_id, form.at, Visibility::Private)))
}

fn rows(fields: Fields<'_>) -> Result<TableRows, String> {
    use Param::{Int, Text};
    let id = |id: &Id<'_>| Param::text(id.as_str());
    let time = |moment: Option<Moment>| Int(moment.map(|moment| moment.0));
    Ok(match &Event::read(fields)? {
        Event::Form(form) => {
            let row = vec![
                id(&form.form_id),
                time(Some(form.occurred_at)),
                digest(&typed_json(fields.type_name(), form)),
                Text(form.title.map(Into::into)),
                time(form.opens_at),
                time(form.closes_at),
                Text(form.questions.as_ref().and_then(|all| serde_json::to_string(all).ok())),
            ];
            let visibility =
                form.statistics_visibility.map(|said| visibility_row(&form.form_id, form.occurred_at, said));
            [(FORMS, row)].into_iter().chain(visibility).collect()
        }
        Event::Submission(submission) => {
            let form =
                vec![id(&submission.form_id), Int(None), Int(None), Text(None), Int(None), Int(None), Text(None)];
            let application = vec![
                id(&submission.form_id),
                id(&submission.application_id),
                time(Some(submission.submitted_at)),
                Text(gender_of(submission.gender).map(Into::into)),
                Text(submission.faculty.map(Into::into)),
                // Anything else may be a student number in the wrong field.
                Int(submission.admission_year.filter(|year| (1950..10_000).contains(year))),
                Text(serde_json::to_string(&submission.answers).ok().filter(|_| !submission.answers.is_empty())),
                time(submission.withdrawn_at),
            ];
            vec![(FORMS, form), (APPLICATIONS, application)]
        }
        Event::Withdrawal { form_id, application_id, withdrawn_at } => {
            let withdrawn_at = time(Some(*withdrawn_at));
            vec![(
                APPLICATIONS,
                vec![
                    id(form_id),
                    id(application_id),
                    Int(None),
                    Text(None),
                    Text(None),
                    Int(None),
                    Text(None),
                    withdrawn_at,
                ],
            )]
        }
        Event::Erasure { form_id, application_id } => vec![(APPLICATIONS, vec![id(form_id), id(application_id)])],
    })
}
