//! Adjacent rows of a table that have the same id belong together. A later row takes the values that it lacks from
//! the first row. For a reader with lines, the rows are one record.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use super::decoder::Decoder;
use super::input::MAX_RECORD_BYTES;
use super::mapping::columns::Columns;
use super::mapping::grouping::{Grouping, TableRow};
use super::mapping::line_items::{MAX_LINES, TOO_MANY_LINES};
use super::values::rows::{Decoded, LineRows, Rows, View};

const MAX_GROUP_BYTES: usize = 16 * MAX_RECORD_BYTES;

struct QueuedRow {
    row: Rc<TableRow>,
    /// For each grouping, the first row of this row's group. `None` if this row starts the group.
    group_starts: Vec<Option<Rc<TableRow>>>,
}

/// A row of a table as it is read.
pub struct CellRow<'a, C> {
    pub columns: &'a Columns,
    /// Gives a column's cell by its index.
    pub cell: C,
    /// Why the row is rejected, whatever its values.
    pub flaw: Option<&'a str>,
    pub line: u64,
    pub raw: &'a [u8],
}

/// A queue of rows. The front row is decoded once the rows that may belong to it are known.
pub struct RowGroups {
    decoder: Arc<Decoder>,
    queue: VecDeque<QueuedRow>,
    queued_bytes: usize,
    /// For each grouping, the first row of the latest group.
    open_groups: Vec<Option<Rc<TableRow>>>,
}

impl RowGroups {
    /// `None` if no reader groups rows.
    pub fn new(decoder: &Arc<Decoder>) -> Option<Self> {
        if decoder.groupings.is_empty() {
            return None;
        }
        let open_groups = vec![None; decoder.groupings.len()];
        Some(Self { decoder: decoder.clone(), queue: VecDeque::new(), queued_bytes: 0, open_groups })
    }

    pub fn push<'a>(&mut self, cells: CellRow<'a, impl Fn(usize) -> Option<&'a str>>) {
        let mut values = Rows::default();
        let index = self.decoder.fill_cells(cells.columns, cells.cell, &mut values);
        debug_assert_eq!(index, TableRow::INDEX, "a table row's values hold only that row");
        let flaw = cells.flaw.map(Into::into);
        let row = Rc::new(TableRow { values, flaw, line: cells.line, raw: cells.raw.into() });

        let mut group_starts = Vec::new();
        for (grouping, open_group) in self.decoder.groupings.iter().zip(&mut self.open_groups) {
            let group_start = open_group.clone().filter(|first| grouping.joins(first, &row, &self.decoder.mapping));
            if group_start.is_none() {
                *open_group = Some(row.clone());
            }
            group_starts.push(group_start);
        }

        self.queued_bytes += row.raw.len();
        self.queue.push_back(QueuedRow { row, group_starts });
    }

    /// Whether the front row's record may have further rows.
    pub fn needs_more(&self) -> bool {
        let Some(front) = self.queue.front() else { return true };
        if self.queue.len() > MAX_LINES || self.queued_bytes > MAX_GROUP_BYTES {
            return false;
        }
        self.decoder.groupings.iter().zip(&self.open_groups).any(|(grouping, open_group)| {
            grouping.line_set.is_some() && open_group.as_ref().is_some_and(|first| Rc::ptr_eq(first, &front.row))
        })
    }

    pub fn pop(&mut self) {
        if let Some(front) = self.queue.pop_front() {
            self.queued_bytes -= front.row.raw.len();
        }
    }

    /// The front row's text.
    pub fn raw(&self) -> &[u8] {
        self.queue.front().map_or(&[], |front| &front.row.raw)
    }

    /// The text of an earlier row without which the front row would mean something else.
    pub fn first_of_group(&self) -> Option<&[u8]> {
        let QueuedRow { row, group_starts } = self.queue.front()?;
        for (grouping, group_start) in self.decoder.groupings.iter().zip(group_starts) {
            let Some(first) = group_start else { continue };
            if grouping.line_set.is_some() || grouping.inherited_values(row, first).next().is_some() {
                return Some(&first.raw);
            }
        }
        None
    }

    /// Decodes the front row into `rows`.
    pub fn decode(&self, rows: &mut Rows) -> Decoded {
        let Some(front) = self.queue.front() else { return Ok(0..0) };
        if let Some(flaw) = &front.row.flaw {
            return Err(flaw.clone());
        }

        let event = rows.import(&front.row.values, TableRow::INDEX, self.decoder.mapping.sources.len());
        self.decoder.read_lines(event..event + 1, rows);

        let mut views = vec![View::Row(event); self.decoder.mapping.readers.len()];
        for (grouping_index, grouping) in self.decoder.groupings.iter().enumerate() {
            views[grouping.reader] = self.view(front, grouping_index, event, rows);
        }
        rows.set_views(event, views);
        Ok(event..event + 1)
    }

    /// What the reader of one grouping is given for the front row. `event` is the front row's number in `rows`.
    fn view(&self, front: &QueuedRow, grouping_index: usize, event: usize, rows: &mut Rows) -> View {
        let mapping = &self.decoder.mapping;
        let grouping = &self.decoder.groupings[grouping_index];

        if let Some(first) = &front.group_starts[grouping_index] {
            if grouping.line_set.is_some() {
                return View::Continuation;
            }
            return View::Row(self.append_inheriting(&front.row, first, grouping, rows));
        }

        let Some(line_set) = grouping.line_set else { return View::Row(event) };
        if grouping.has_own_lines(&front.row, mapping) {
            return View::Row(event);
        }

        // The reader is given a copy of the event, whose lines are the rows of the group.
        let lines = self.append_lines(grouping_index, rows);
        let copy = rows.add_copy(event, mapping.sources.len());
        self.decoder.note_lines_from_rows(line_set);
        let earlier_line_sets = (0..line_set).map(|_| LineRows::Missing);
        rows.set_lines(copy, earlier_line_sets.chain([lines]));
        View::Row(copy)
    }

    /// Appends `row` with the values that it inherits from `first`, and returns its number in `rows`.
    fn append_inheriting(&self, row: &TableRow, first: &TableRow, grouping: &Grouping, rows: &mut Rows) -> usize {
        let appended = rows.import(&row.values, TableRow::INDEX, self.decoder.mapping.sources.len());
        for (slot, value) in grouping.inherited_values(row, first) {
            rows.set(slot, value.shape, value.text);
        }
        self.decoder.complete_row(appended, rows);
        appended
    }

    /// Appends the lines of the group that the front row starts.
    fn append_lines(&self, grouping_index: usize, rows: &mut Rows) -> LineRows {
        let later_rows = self.queue.iter().skip(1).take_while(|queued| queued.group_starts[grouping_index].is_some());
        let group = self.queue.iter().take(1).chain(later_rows);
        let members: Vec<&TableRow> = group.map(|queued| &*queued.row).collect();

        if members.len() > MAX_LINES {
            return LineRows::Unreadable(TOO_MANY_LINES.into());
        }
        if members.iter().map(|row| row.raw.len()).sum::<usize>() > MAX_GROUP_BYTES {
            return LineRows::Unreadable("has over 16 MiB of rows".into());
        }
        for row in &members {
            if let Some(flaw) = &row.flaw {
                return LineRows::Unreadable(format!("in line {}, {flaw}", row.line));
            }
        }

        let first = rows.info.len();
        for row in &members {
            self.append_inheriting(row, members[0], &self.decoder.groupings[grouping_index], rows);
        }
        LineRows::Rows(first..rows.info.len())
    }
}
