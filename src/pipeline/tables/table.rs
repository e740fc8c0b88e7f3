//! A feature declares how the rows of its SQL tables merge. From that come both the fold of a batch and the
//! upsert, so that the two cannot disagree.

use crate::stores::sql::Param;

/// A row is its `key`, `version`, `newest` and `earliest` columns, in that order.
pub struct Table {
    pub name: &'static str,
    pub key: &'static [&'static str],
    /// Of two rows, the one with the greater version gives these and the `newest` columns. At a tie
    /// it is the later one. Null is the least version.
    pub version: &'static [&'static str],
    pub newest: &'static [&'static str],
    /// Keep their least value that is not null.
    pub earliest: &'static [&'static str],
    /// The time by which a rebuild selects rows.
    pub time: &'static str,
    /// What a rebuild's total counts, and the condition for it.
    pub total: Option<(&'static str, &'static str)>,
    /// A rebuild replaces only the rows of which it has a version that is as new.
    pub outlasts_rebuild: bool,
}

/// Orders two events of one time by their content, so that their order of arrival does not matter.
pub fn digest(event_json: &str) -> Param {
    Param::int((xxhash_rust::xxh3::xxh3_64(event_json.as_bytes()) >> 1) as i64)
}

impl Table {
    /// Of a table of people. Their sums and `tallyd_erased` have a column of the same name.
    pub(super) fn group_column(&self) -> &'static str {
        self.key[0]
    }

    pub(super) fn columns(&self) -> String {
        [self.key, self.version, self.newest, self.earliest].concat().join(", ")
    }

    /// Both rows are without their key.
    pub(super) fn merge(&self, kept: &mut [Param], new: Vec<Param>) {
        let wins = new[..self.version.len()] >= kept[..self.version.len()];
        for (at, (kept, new)) in kept.iter_mut().zip(new).enumerate() {
            let follows_version = at < self.version.len() + self.newest.len();
            if if follows_version { wins } else { !new.is_null() && (kept.is_null() || new < *kept) } {
                *kept = new;
            }
        }
    }

    /// [`Self::merge`] in SQL, for a table named `t`.
    pub(super) fn on_conflict(&self) -> String {
        let version =
            |of: &str| self.version.iter().map(|column| format!("{of}.{column}")).collect::<Vec<_>>().join(", ");
        let wins = format!("t.{} is null or ({}) >= ({})", self.version[0], version("excluded"), version("t"));
        let set = |column: &str, when: &str| {
            format!("{column} = case when {when} then excluded.{column} else t.{column} end")
        };
        let newest = self.version.iter().chain(self.newest).map(|column| set(column, &wins));
        let earliest = self.earliest.iter().map(|c| set(c, &format!("t.{c} is null or excluded.{c} < t.{c}")));
        format!(
            "on conflict ({}) do update set {}",
            self.key.join(", "),
            newest.chain(earliest).collect::<Vec<_>>().join(", ")
        )
    }
}
