//! Adjacent rows of a table that have the same id belong together. A later row takes the values that it lacks from
//! the first, and for a reader with lines the rows are one record.

use super::decoder::Decoder;
use super::input::MAX_RECORD_BYTES;
use super::mapping::columns::Columns;
use super::mapping::grouping::{Grouping, TableRow};
use super::mapping::line_items::{MAX_LINES, TOO_MANY_LINES};
use super::values::rows::{Decoded, LineRows, Rows, View};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

const MAX_GROUP_BYTES: usize = 16 * MAX_RECORD_BYTES;

struct Member {
    row: Rc<TableRow>,
    /// For each grouping, the first row of the group if this is a later one.
    firsts: Vec<Option<Rc<TableRow>>>,
}

/// A row of a table as it is read.
pub struct CellRow<'a, C> {
    pub columns: &'a Columns,
    pub cell: C,
    pub flaw: Option<&'a str>,
    pub line: u64,
    pub raw: &'a [u8],
}

/// A queue of rows. The first is decoded once the rows that may belong to it are known.
pub struct RowGroups {
    decoder: Arc<Decoder>,
    queue: VecDeque<Member>,
    queued_bytes: usize,
    /// For each grouping, the first row of the latest group.
    open: Vec<Option<Rc<TableRow>>>,
}

impl RowGroups {
    /// `None` if no reader groups rows.
    pub fn new(decoder: &Arc<Decoder>) -> Option<Self> {
        let open = vec![None; decoder.groupings.len()];
        (!open.is_empty()).then(|| Self { decoder: decoder.clone(), queue: VecDeque::new(), queued_bytes: 0, open })
    }

    pub fn push<'a>(&mut self, cells: CellRow<'a, impl Fn(usize) -> Option<&'a str>>) {
        let mut values = Rows::default();
        self.decoder.fill_cells(cells.columns, cells.cell, &mut values);
        let flaw = cells.flaw.map(Into::into);
        let row = Rc::new(TableRow { values, flaw, line: cells.line, raw: cells.raw.into() });

        let mut firsts = Vec::new();
        for (grouping, open) in self.decoder.groupings.iter().zip(&mut self.open) {
            let first = open.clone().filter(|first| grouping.joins(first, &row, &self.decoder.mapping));
            if first.is_none() {
                *open = Some(row.clone());
            }
            firsts.push(first);
        }
        self.queued_bytes += row.raw.len();
        self.queue.push_back(Member { row, firsts });
    }

    /// Whether the first row's record may have further rows.
    pub fn needs_more(&self) -> bool {
        let Some(front) = self.queue.front() else { return true };
        let is_open = |(grouping, open): (&Grouping, &Option<Rc<TableRow>>)| {
            grouping.line_set.is_some() && open.as_ref().is_some_and(|first| Rc::ptr_eq(first, &front.row))
        };
        let has_room = self.queue.len() <= MAX_LINES && self.queued_bytes <= MAX_GROUP_BYTES;
        has_room && self.decoder.groupings.iter().zip(&self.open).any(is_open)
    }

    pub fn pop(&mut self) {
        self.queued_bytes -= self.queue.pop_front().map_or(0, |member| member.row.raw.len());
    }

    /// The first row's text.
    pub fn raw(&self) -> &[u8] {
        self.queue.front().map_or(&[], |member| &member.row.raw)
    }

    /// The text of an earlier row without which the first row of the queue would mean something else.
    pub fn first_of_group(&self) -> Option<&[u8]> {
        let Member { row, firsts } = self.queue.front()?;
        for (grouping, first) in self.decoder.groupings.iter().zip(firsts) {
            let Some(first) = first else { continue };
            if grouping.line_set.is_some() || grouping.taken(row, first).next().is_some() {
                return Some(&first.raw);
            }
        }
        None
    }

    /// Appends the rows of the queue's first row.
    pub fn decode(&self, rows: &mut Rows) -> Decoded {
        let Some(front) = self.queue.front() else { return Ok(0..0) };
        if let Some(flaw) = &front.row.flaw {
            return Err(flaw.clone());
        }
        let decoder = &self.decoder;
        let event = rows.import(&front.row.values, 0, decoder.mapping.sources.len());
        decoder.read_lines(event..event + 1, rows);

        let mut views = vec![View::Row(event); decoder.mapping.readers.len()];
        for (index, (grouping, first)) in decoder.groupings.iter().zip(&front.firsts).enumerate() {
            views[grouping.reader] = match (grouping.line_set, first) {
                (Some(_), Some(_)) => View::Continuation,
                (None, Some(first)) => View::Row(self.inheriting(&front.row, first, grouping, rows)),
                (Some(set), None) if !grouping.has_own_lines(&front.row, &decoder.mapping) => {
                    let lines = self.lines(index, rows);
                    let view = rows.add_copy(event, decoder.mapping.sources.len());
                    decoder.note_lines_from_rows(set);
                    rows.set_lines(view, (0..set).map(|_| LineRows::Missing).chain([lines]));
                    View::Row(view)
                }
                (_, None) => continue,
            };
        }
        rows.set_views(event, views);
        Ok(event..event + 1)
    }

    /// Appends `row`, with the values that it takes from `first`.
    fn inheriting(&self, row: &TableRow, first: &TableRow, grouping: &Grouping, rows: &mut Rows) -> usize {
        let appended = rows.import(&row.values, 0, self.decoder.mapping.sources.len());
        for (slot, value) in grouping.taken(row, first) {
            rows.set(slot, value.shape, value.text);
        }
        self.decoder.complete_row(appended, rows);
        appended
    }

    /// Appends the lines of the group that the queue's first row starts.
    fn lines(&self, grouping: usize, rows: &mut Rows) -> LineRows {
        let later = self.queue.iter().skip(1).take_while(|member| member.firsts[grouping].is_some());
        let members = Vec::from_iter(self.queue.front().into_iter().chain(later).map(|member| &member.row));
        if members.len() > MAX_LINES {
            return LineRows::Unreadable(TOO_MANY_LINES.into());
        }
        if members.iter().map(|row| row.raw.len()).sum::<usize>() > MAX_GROUP_BYTES {
            return LineRows::Unreadable("has over 16 MiB of rows".into());
        }
        if let Some((line, flaw)) = members.iter().find_map(|row| Some((row.line, row.flaw.as_ref()?))) {
            return LineRows::Unreadable(format!("in line {line}, {flaw}"));
        }

        let first = rows.info.len();
        for row in &members {
            self.inheriting(row, members[0], &self.decoder.groupings[grouping], rows);
        }
        LineRows::Rows(first..rows.info.len())
    }
}
