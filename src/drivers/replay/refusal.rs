//! Says why a file that overlaps other sources is refused, and how to go on.

use chrono::Days;

use super::feeding::Request;
use super::overlaps::{Collisions, Location};
use super::recognition::Recognised;
use crate::calendar::{Calendar, Moment, TimeSpan};
use crate::pipeline::fed_files::{FedFile, FedFiles};
use crate::sources::files::{Input, Prefix};

pub struct Refusal<'a> {
    pub projection: &'a str,
    pub collisions: &'a Collisions,
    /// The span around the sources that the records collide with.
    pub span: TimeSpan,
    pub recognised: &'a Recognised,
    pub inputs: &'a [Input],
    pub request: &'a Request,
    /// The options by which a file of the request is read into this projection.
    pub options: Vec<String>,
    pub calendar: &'a Calendar,
}

impl Refusal<'_> {
    pub fn text(&self) -> String {
        let Self { projection, collisions, span, calendar, .. } = self;
        let sources = self.source_names();
        let Location { input, line } = collisions.first.clone().unwrap_or_default();
        let until = calendar.day_of(span.first) - Days::new(1);
        let since = calendar.day_of(span.last) + Days::new(1);
        let replacing = if collisions.has_kafka {
            "A --rebuild would find the same overlap, since it reads Kafka too.".into()
        } else {
            format!("If these files replace {sources}, run `{}`.", self.replacing_command())
        };

        format!(
            "{projection}: {} new records without ids lie within the time that {sources} covered, {}, and so may count \
            twice. The first is {input}, line {line}.\n\
            To leave those days out, add --until {until} or --since {since}.\n\
            {replacing}\n\
            If they really are other records, add --add",
            collisions.records,
            span.describe(calendar),
        )
    }

    /// The sources that the records collide with.
    fn source_names(&self) -> String {
        let files = self.recognised.known.only(|key, _| self.collisions.files.contains(key));
        if !self.collisions.has_kafka {
            files.names()
        } else if files.0.is_empty() {
            "Kafka".into()
        } else {
            format!("Kafka and {}", files.names())
        }
    }

    /// The command that rebuilds with the command line's files in place of the files that they overlap.
    fn replacing_command(&self) -> String {
        let is_kept = |key: &str, _: &FedFile| !self.collisions.files.contains(key) && !self.recognised.is_given(key);
        let mut files = self.recognised.known.only(is_kept);
        let given = self.given_files();

        // A rebuild takes an unknown file whole, and not as complete. So dates and `--complete` need a replay after it.
        if !self.request.range.is_everything() || self.request.is_complete {
            return files.cutting_command(self.projection, &given, self.request.range, &[]);
        }
        files.0.extend(given.0);
        files.rebuild_command(self.projection, &["--yes"])
    }

    /// The command line's files, as if they had just been fed in their order.
    fn given_files(&self) -> FedFiles {
        let mut given = FedFiles::default();
        for (index, input) in self.inputs.iter().enumerate() {
            let file = FedFile {
                name: input.name.clone(),
                path: input.absolute_path(),
                options: self.options.clone(),
                content: Prefix::default(),
                dates: vec![self.request.range],
                span: None,
                is_added: false,
                is_complete: self.request.is_complete,
                first_fed_at: Moment(self.calendar.now().0 + index as i64),
            };
            given.0.insert(index.to_string(), file);
        }
        given
    }
}
