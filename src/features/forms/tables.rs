//! The tables that form and application events fill.

use super::event::Event;
use super::tally::gender_of;
use crate::calendar::Moment;
use crate::decode::{Fields, Id, typed_json};
use crate::pipeline::{People, Table, TableRows, TableSet, digest};
use crate::stores::sql::{Dialect, Param};

/// In place of questions that could not be read. It is no JSON, so the statistics say `truncated`.
const UNREADABLE: &str = "?";

pub static TABLES: TableSet = TableSet {
    name: "applications",
    tables: &[
        Table {
            name: "tallyd_forms",
            key: &["id"],
            version: &["occurred_at", "digest"],
            newest: &["title", "opens_at", "closes_at", "questions", "statistics_visibility"],
            earliest: &[],
            time: "occurred_at",
            total: ("forms", "1 = 1"),
        },
        // No digest: a submission sent again with the same time is a correction, so the later one wins.
        Table {
            name: "tallyd_applications",
            key: &["form_id", "id"],
            version: &["submitted_at"],
            newest: &["gender", "faculty", "admission_year", "answers"],
            earliest: &["withdrawn_at"],
            time: "coalesce(submitted_at, withdrawn_at)",
            total: ("applicants", "withdrawn_at is null"),
        },
    ],
    rows,
    people: Some(People {
        table: 1,
        sums: "tallyd_counts",
        add_up,
        // A form that was known only by the people who were erased is not known.
        tidy: "delete from tallyd_counts where people = 0;
            delete from tallyd_forms where occurred_at is null and id in ({changed})
            and not exists (select 1 from tallyd_counts where form_id = tallyd_forms.id)",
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

fn rows(fields: Fields<'_>) -> Result<TableRows, String> {
    use Param::{Int, Text};
    let id = |id: &Id<'_>| Param::text(id.as_str());
    let time = |moment: Option<Moment>| Int(moment.map(|moment| moment.0));
    Ok(match &Event::read(fields)? {
        Event::Form(form) => {
            let (changed, title) = (time(Some(form.occurred_at)), Text(form.title.map(Into::into)));
            let questions = form.questions.as_ref().and_then(|all| serde_json::to_string(all).ok());
            vec![(
                0,
                vec![
                    id(&form.form_id),
                    changed,
                    digest(&typed_json(fields.type_name(), form)),
                    title,
                    time(form.opens_at),
                    time(form.closes_at),
                    Text(questions.or(form.has_questions.then(|| UNREADABLE.into()))),
                    Text(form.statistics_visibility.map(|visibility| visibility.name().into())),
                ],
            )]
        }
        Event::Submission(submission) => {
            let form = vec![
                id(&submission.form_id),
                Int(None),
                Int(None),
                Text(None),
                Int(None),
                Int(None),
                Text(None),
                Text(None),
            ];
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
            vec![(0, form), (1, application)]
        }
        Event::Withdrawal { form_id, application_id, withdrawn_at } => {
            let withdrawn_at = time(Some(*withdrawn_at));
            vec![(
                1,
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
        Event::Erasure { form_id, application_id } => vec![(1, vec![id(form_id), id(application_id)])],
    })
}
