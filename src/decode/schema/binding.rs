//! Where one schema's fields lie in a row.

use super::{FieldSpec, Schema};
use crate::decode::sources::source::Source;
use std::sync::Arc;

/// One schema's fields.
pub struct Binding {
    pub schema: Arc<Schema>,
    /// The schema's, and after them the members that the mapping names.
    pub fields: Vec<FieldSpec>,
    /// By field: the slots to try, in order.
    pub slots: Vec<Vec<usize>>,
    /// By field: the settings say where it is.
    pub named: Vec<bool>,
    /// Each source that the settings name: its field, as it was written, and its slot.
    pub written: Vec<(usize, String, usize)>,
    /// No source reads `__deleted`, so it means a delete.
    pub heeds_deleted_flag: bool,
    /// Its place in [`Mapping::line_sets`], if it has lines.
    pub line_set: Option<usize>,
    /// The sources of its id.
    pub id_sources: Vec<Source>,
}
