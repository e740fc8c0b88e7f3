//! What can be asked of a ranking.

use crate::boards::Interval;
use crate::calendar::Period;

pub const MAX_SEARCH_BYTES: usize = 256;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Question {
    /// An index into [`super::Reader::rankings`].
    pub ranking_index: usize,
    /// For a history, the last period.
    pub interval: Interval,
    pub segment: Option<String>,
    pub filters: Vec<Filter>,
    pub subject: Subject,
}

/// Only the items whose catalog entry has this value in this field are ranked.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Filter {
    pub field: String,
    pub value: String,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    Rows(Slice),
    Segments(Page),
    History { item: String, first: Period },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Page {
    pub offset: usize,
    pub limit: usize,
}

impl Page {
    pub fn of<T>(self, all: impl IntoIterator<Item = T>) -> Vec<T> {
        all.into_iter().skip(self.offset).take(self.limit).collect()
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Slice {
    Page(Page),
    /// An item, with so many neighbours on each side.
    Around {
        item: String,
        neighbours: usize,
    },
    /// No item is named twice.
    Named {
        items: Vec<String>,
        page: Page,
    },
    /// The items whose id or label holds the text.
    Search {
        text: String,
        page: Page,
    },
}

impl Question {
    /// The empty text stands for the overall board.
    pub fn segment_or_overall(&self) -> &str {
        self.segment.as_deref().unwrap_or_default()
    }

    /// About how much memory the question's lists take.
    pub fn bytes(&self) -> usize {
        let filter_bytes: usize = self.filters.iter().map(|filter| size_of::<Filter>() + filter.value.len()).sum();
        let Subject::Rows(Slice::Named { items, .. }) = &self.subject else { return filter_bytes };
        filter_bytes + items.iter().map(|item| size_of::<String>() + item.len()).sum::<usize>()
    }
}
