//! The tables that form and application events fill.

use super::event::Event;
use super::tally::gender_of;
use crate::calendar::Moment;
use crate::decode::{Fields, Id, typed_json};
use crate::pipeline::{Table, TableRows, TableSet, digest};
use crate::stores::sql::Param;

pub static TABLES: TableSet = TableSet {
    name: "applications",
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
};

fn rows(fields: Fields<'_>) -> Result<TableRows, String> {
    use Param::{Int, Text};
    let id = |id: &Id<'_>| Param::text(id.as_str());
    let time = |moment: Option<Moment>| Int(moment.map(|moment| moment.0));
    Ok(match &Event::read(fields)? {
        Event::Form(form) => {
            let (changed, title) = (time(Some(form.occurred_at)), Text(form.title.map(Into::into)));
            vec![(
                0,
                vec![
                    id(&form.form_id),
                    changed,
                    digest(&typed_json(fields.type_name(), form)),
                    title,
                    time(form.opens_at),
                    time(form.closes_at),
                ],
            )]
        }
        Event::Submission(submission) => {
            let form = vec![id(&submission.form_id), Int(None), Int(None), Text(None), Int(None), Int(None)];
            let application = vec![
                id(&submission.form_id),
                id(&submission.application_id),
                time(Some(submission.submitted_at)),
                Text(gender_of(submission.gender).map(Into::into)),
                Text(submission.faculty.map(Into::into)),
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
    })
}
