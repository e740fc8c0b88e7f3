//! Where one schema's fields lie in a row.

use std::sync::Arc;

use super::{FieldSpec, Schema};
use crate::decode::sources::source::Source;

pub struct Binding {
    pub schema: Arc<Schema>,
    /// The schema's fields, followed by the members that the mapping names.
    pub fields: Vec<FieldSpec>,
    /// For each field, the slots to try, in order.
    pub slots: Vec<Vec<usize>>,
    /// For each field, whether the settings say where it is.
    pub is_named: Vec<bool>,
    pub written_sources: Vec<WrittenSource>,
    /// No source reads `__deleted` as an ordinary field, so the flag means a delete.
    pub heeds_deleted_flag: bool,
    /// The reader's index in `Mapping::line_sets`, if the reader has lines.
    pub line_set: Option<usize>,
    /// The sources of the reader's id.
    pub id_sources: Vec<Source>,
}

/// A source that the settings name.
pub struct WrittenSource {
    pub field: usize,
    /// The source as the settings spell it.
    pub text: String,
    pub slot: usize,
}
