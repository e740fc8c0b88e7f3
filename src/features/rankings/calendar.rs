//! A ranking's own calendar: the keys `time_zone`, `week_starts` and `day_starts`.

use std::collections::BTreeMap;

use chrono::Weekday;
use serde_json::{Value, json};

use super::settings::{Declaration, mistake};
use crate::calendar::{Boundaries, Calendar};
use crate::config::UsageError;

/// Reads `HH:00` or `H:00`.
fn parse_whole_hour(text: &str) -> Option<u8> {
    (0..24).find(|hour| text == format!("{hour:02}:00") || text == format!("{hour}:00"))
}

impl Declaration {
    /// The calendar of the ranking `name`. `global` is the calendar of the setting `time_zone`.
    pub fn calendar(&self, name: &str, global: &Calendar) -> Result<Calendar, UsageError> {
        let Some(first_weekday) = self.first_weekday() else {
            return Err(mistake(name, ".week_starts", "must be the name of a weekday, such as \"sunday\""));
        };
        let Some(first_hour) = self.first_hour() else {
            return Err(mistake(name, ".day_starts", "must be a whole hour from \"00:00\" to \"23:00\""));
        };

        let calendar = global.with_boundaries(Boundaries { first_weekday, first_hour });
        match self.time_zone {
            Some(zone) => Ok(calendar.with_own_zone(zone)),
            None => Ok(calendar),
        }
    }

    /// What the calendar adds to the declaration's digest: the keys that differ from their defaults, each in one
    /// spelling. The zone is not among the keys, since the keyspace stores the zone.
    pub fn calendar_digest_keys(&self) -> BTreeMap<String, Value> {
        let default = Boundaries::default();
        let mut keys = BTreeMap::new();
        if let Some(weekday) = self.first_weekday()
            && weekday != default.first_weekday
        {
            keys.insert("week_starts".to_owned(), json!(weekday.number_from_monday()));
        }
        if let Some(hour) = self.first_hour()
            && hour != default.first_hour
        {
            keys.insert("day_starts".to_owned(), json!(hour));
        }
        keys
    }

    /// `None` if `week_starts` is a mistake.
    fn first_weekday(&self) -> Option<Weekday> {
        match &self.week_starts {
            Some(name) => name.parse().ok(),
            None => Some(Boundaries::default().first_weekday),
        }
    }

    /// `None` if `day_starts` is a mistake.
    fn first_hour(&self) -> Option<u8> {
        match &self.day_starts {
            Some(time) => parse_whole_hour(time),
            None => Some(Boundaries::default().first_hour),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest_keys(settings: &str) -> BTreeMap<String, Value> {
        toml::from_str::<Declaration>(settings).unwrap().calendar_digest_keys()
    }

    #[test]
    fn defaults_and_spellings_leave_the_digest_as_it_is() {
        assert!(digest_keys("week_starts = 'Monday'\nday_starts = '00:00'\ntime_zone = 'UTC'").is_empty());

        let keys = digest_keys("week_starts = 'sunday'\nday_starts = '05:00'");
        assert_eq!(json!(keys), json!({ "week_starts": 7, "day_starts": 5 }));
        assert_eq!(digest_keys("week_starts = 'Sunday'\nday_starts = '5:00'"), keys);
    }
}
