//! A table whose rows are read ahead, since adjacent rows may belong together.

use std::collections::VecDeque;

use anyhow::Result;

use super::{Body, Ending, Record, Records};
use crate::decode::{CellRow, RowGroups};

/// What a queued row has beside its values.
struct Queued {
    line: u64,
    content: Vec<u8>,
    ending: Ending,
}

pub struct GroupedRows<R> {
    table: R,
    groups: RowGroups,
    /// One entry for each row in `groups`, in the same order.
    queue: VecDeque<Queued>,
    has_ended: bool,
}

impl<R: Records> GroupedRows<R> {
    pub fn new(table: R, groups: RowGroups) -> Self {
        Self { table, groups, queue: VecDeque::new(), has_ended: false }
    }
}

impl<R: Records> Records for GroupedRows<R> {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        // The front of the queue is the row that the last call returned.
        self.queue.pop_front();
        self.groups.pop();

        while !self.has_ended && self.groups.needs_more() {
            let Some(Record { line, raw, content, ending, body, .. }) = self.table.next()? else {
                self.has_ended = true;
                break;
            };
            let (cells, columns, flaw) = match body {
                Body::Row(cells, columns) => (cells, columns, None),
                Body::BadRow(cells, columns, flaw) => (cells, columns, Some(flaw)),
                _ => anyhow::bail!("line {line} is no row of a table"),
            };
            self.groups.push(CellRow { columns, cell: |index: usize| cells.get(index), flaw, line, raw });
            self.queue.push_back(Queued { line, content: content.into(), ending });
        }

        let Some(front) = self.queue.front() else { return Ok(None) };
        Ok(Some(Record {
            line: front.line,
            raw: self.groups.raw(),
            content: &front.content,
            ending: front.ending,
            body: Body::Grouped(&self.groups),
        }))
    }

    fn header(&self) -> &[u8] {
        self.table.header()
    }

    fn has_decimal_commas(&self) -> bool {
        self.table.has_decimal_commas()
    }
}
