//! A feature declares how the rows of its SQL tables merge. Both the fold of a batch and the upsert follow from that
//! declaration, so the two cannot disagree.

use crate::stores::sql::Param;

/// A row is its `key`, `version`, `newest`, `earliest` and `latest` columns, in that order.
pub struct Table {
    pub name: &'static str,
    pub key: &'static [&'static str],
    /// Of two rows, the row with the greater version supplies the `version` and the `newest` columns. At a tie the
    /// later row wins. Null is the least version.
    pub version: &'static [&'static str],
    pub newest: &'static [&'static str],
    /// These columns keep their least value that is not null.
    pub earliest: &'static [&'static str],
    /// These columns keep their greatest value that is not null.
    pub latest: &'static [&'static str],
    /// The time by which a rebuild selects rows.
    pub time: &'static str,
    /// For a rebuild's total: the name of what is counted, and the condition that selects the rows.
    pub total: Option<(&'static str, &'static str)>,
    /// A rebuild replaces a live row only if the rebuild has a version of the row that is at least as new.
    pub outlasts_rebuild: bool,
}

/// Orders two events of one time by their content, so that their order of arrival does not matter.
pub fn digest(event_json: &str) -> Param {
    Param::int((xxhash_rust::xxh3::xxh3_64(event_json.as_bytes()) >> 1) as i64)
}

impl Table {
    /// For a table of people, the column that names the group. The table of sums and `tallyd_erased` have
    /// a column of the same name.
    pub(super) fn group_column(&self) -> &'static str {
        self.key[0]
    }

    pub(super) fn columns(&self) -> String {
        [self.key, self.version, self.newest, self.earliest, self.latest].concat().join(", ")
    }

    /// How many columns follow the key.
    pub(super) fn value_count(&self) -> usize {
        self.version.len() + self.newest.len() + self.earliest.len() + self.latest.len()
    }

    /// Merges the `new` row into the `current` row. Both rows are without their key.
    pub(super) fn merge(&self, current: &mut [Param], new: Vec<Param>) {
        let version_count = self.version.len();
        let first_earliest = version_count + self.newest.len();
        let first_latest = first_earliest + self.earliest.len();
        let has_winning_version = new[..version_count] >= current[..version_count];

        for (index, (current_value, new_value)) in current.iter_mut().zip(new).enumerate() {
            let is_replaced = if index < first_earliest {
                has_winning_version
            } else if index < first_latest {
                !new_value.is_null() && (current_value.is_null() || new_value < *current_value)
            } else {
                new_value > *current_value
            };
            if is_replaced {
                *current_value = new_value;
            }
        }
    }

    /// [`Self::merge`] in SQL, for a table named `t`.
    pub(super) fn on_conflict(&self) -> String {
        let has_winning_version =
            format!("t.{} is null or ({}) >= ({})", self.version[0], self.version_of("excluded"), self.version_of("t"));

        let mut assignments: Vec<String> = Vec::new();
        for column in self.version.iter().chain(self.newest) {
            assignments.push(replace_when(column, &has_winning_version));
        }
        for column in self.earliest {
            let is_earlier = format!("t.{column} is null or excluded.{column} < t.{column}");
            assignments.push(replace_when(column, &is_earlier));
        }
        for column in self.latest {
            let is_later = format!("t.{column} is null or excluded.{column} > t.{column}");
            assignments.push(replace_when(column, &is_later));
        }
        format!("on conflict ({}) do update set {}", self.key.join(", "), assignments.join(", "))
    }

    /// The version columns of the row that SQL calls `alias`.
    fn version_of(&self, alias: &str) -> String {
        let columns: Vec<String> = self.version.iter().map(|column| format!("{alias}.{column}")).collect();
        columns.join(", ")
    }
}

/// The assignment in an upsert that takes the new row's value if `condition` holds.
fn replace_when(column: &str, condition: &str) -> String {
    format!("{column} = case when {condition} then excluded.{column} else t.{column} end")
}
