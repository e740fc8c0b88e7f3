//! Times that are written out, with the year first or with an English month's name.
//!
//! chrono reads RFC 3339, a mapping's `time_format`, and the names here. Its formats cannot read the rest: they take
//! `10:3`, a time that was cut short, for 10:03, and `26-08-26` for the year 26. A regular expression is ten times slower.

use chrono::{Month, NaiveDate, NaiveDateTime, NaiveTime, Weekday};

pub enum Zone<'a> {
    Unstated,
    /// Seconds east of Greenwich.
    Offset(i64),
    /// Such as `CST`, which several zones use.
    Abbreviation(&'a str),
}

const HALVES_OF_DAY: [[&str; 2]; 5] =
    [["AM", "PM"], ["a.m.", "p.m."], ["오전", "오후"], ["午前", "午後"], ["上午", "下午"]];

pub fn parse(text: &str) -> Option<(NaiveDateTime, Zone<'_>)> {
    let mut scanner = Scanner(text);
    let (year, month, day) = scanner.date()?;
    let mut time = NaiveTime::MIN;
    let mut zone = Zone::Unstated;
    if !scanner.0.is_empty() {
        scanner.one_of("Tt ,:\u{a0}")?;
        scanner.spaces();
        scanner.word("at ");
        (time, zone) = (scanner.time()?, scanner.zone()?);
    }
    // C's `ctime` and Java's `Date` end with the year.
    let year = year.or_else(|| scanner.number(4, 4))?;
    scanner.0.is_empty().then_some((NaiveDate::from_ymd_opt(year as i32, month, day)?.and_time(time), zone))
}

/// Whether it starts as `03/04/2026` or `26-Aug-26` does.
pub fn is_ambiguous(text: &str) -> bool {
    let mut scanner = Scanner(text);
    scanner.number(1, 2).is_some() && scanner.one_of("/.-").is_some()
}

struct Scanner<'a>(&'a str);

impl<'a> Scanner<'a> {
    fn take_while(&mut self, most: usize, wanted: fn(&u8) -> bool) -> &'a str {
        let (taken, rest) = self.0.split_at(self.0.bytes().take(most).take_while(wanted).count());
        self.0 = rest;
        taken
    }

    fn number(&mut self, min_digits: usize, max_digits: usize) -> Option<u32> {
        let digits = self.take_while(max_digits, u8::is_ascii_digit);
        (digits.len() >= min_digits).then(|| digits.bytes().fold(0, |number, b| number * 10 + u32::from(b - b'0')))
    }

    fn letters(&mut self) -> &'a str {
        self.take_while(usize::MAX, u8::is_ascii_alphabetic)
    }

    fn one_of(&mut self, allowed: &str) -> Option<char> {
        let first = self.0.chars().next().filter(|first| allowed.chars().any(|c| c == *first))?;
        self.0 = &self.0[first.len_utf8()..];
        Some(first)
    }

    fn word(&mut self, word: &str) -> bool {
        let found = self.0.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word));
        found.inspect(|(_, rest)| self.0 = rest).is_some()
    }

    /// Browsers and Java put a narrow no-break space before PM.
    fn spaces(&mut self) {
        self.0 = self.0.trim_start();
    }

    fn separators(&mut self) {
        self.0 = self.0.trim_start_matches([' ', ',', '.', '-', '/']);
    }

    fn month_name(&mut self) -> Option<u32> {
        let name = self.letters();
        let month: Month = if name.eq_ignore_ascii_case("sept") { Month::September } else { name.parse().ok()? };
        self.separators();
        Some(month.number_from_month())
    }

    fn day(&mut self) -> Option<u32> {
        let day = self.number(1, 2)?;
        ["st", "nd", "rd", "th"].iter().any(|ending| self.word(ending));
        self.separators();
        Some(day)
    }

    /// The year is `None` if it can only come after the time.
    fn date(&mut self) -> Option<(Option<u32>, u32, u32)> {
        let start = self.0;
        if let Some(year) = self.number(4, 4) {
            return self.after_year().map(|(month, day)| (Some(year), month, day));
        }
        self.0 = start;
        if self.letters().parse::<Weekday>().is_err() {
            self.0 = start;
        }
        self.0 = self.0.trim_start_matches([',', ' ']);
        if self.0.starts_with(|c: char| c.is_ascii_digit()) {
            let day = self.day()?;
            let month = self.month_name()?;
            return Some((Some(self.number(4, 4)?), month, day));
        }
        let month = self.month_name()?;
        let before_day = self.0;
        let day = self.day()?;
        let year = self.number(4, 4);
        if year.is_none() {
            self.0 = before_day.trim_start_matches(|c: char| c.is_ascii_digit());
        }
        Some((year, month, day))
    }

    /// Korean spreadsheets write `2026. 8. 26.`
    fn after_year(&mut self) -> Option<(u32, u32)> {
        let separator = self.one_of("-/. ")?;
        self.spaces();
        let month = match self.number(1, 2) {
            Some(month) => self.one_of("-/.").filter(|second| *second == separator).map(|_| month)?,
            None => self.month_name()?,
        };
        self.spaces();
        let day = self.number(1, 2)?;
        if separator == '.' {
            self.one_of(".");
        }
        Some((month, day))
    }

    fn time(&mut self) -> Option<NaiveTime> {
        let before = self.half_of_day();
        let hour = self.number(1, 2)?;
        self.one_of(":")?;
        let minute = self.number(2, 2)?;
        let mut second = 0;
        let mut micros = 0;
        if self.one_of(":").is_some() {
            second = self.number(2, 2)?;
            if self.one_of(".,").is_some() {
                let length = self.0.len();
                micros = self.number(1, 6)? * 10u32.pow((6 - (length - self.0.len())) as u32);
                self.take_while(usize::MAX, u8::is_ascii_digit);
            }
        }
        let hour = match before.or_else(|| self.half_of_day()) {
            Some(half) => (1..=12).contains(&hour).then_some(hour % 12 + half)?,
            None => hour,
        };
        // A leap second stays in its own minute and day.
        let (second, micros) = if second == 60 { (59, 999_999) } else { (second, micros) };
        NaiveTime::from_hms_micro_opt(hour, minute, second, micros)
    }

    /// The hours to add.
    fn half_of_day(&mut self) -> Option<u32> {
        self.spaces();
        if self.0.as_bytes().first().is_none_or(|first| matches!(first, b'0'..=b'9' | b'+' | b'-')) {
            return None;
        }
        let place = HALVES_OF_DAY.as_flattened().iter().position(|word| self.word(word));
        self.spaces();
        place.map(|place| place as u32 % 2 * 12)
    }

    fn zone(&mut self) -> Option<Zone<'a>> {
        self.spaces();
        let name = self.letters();
        let is_utc = ["Z", "UTC", "GMT"].iter().any(|utc| utc.eq_ignore_ascii_case(name));
        let zone = match self.one_of("+-") {
            Some(sign) if is_utc || name.is_empty() => {
                let hours = self.number(if is_utc { 1 } else { 2 }, 2).filter(|hours| *hours < 24)?;
                let has_minutes = self.one_of(":").is_some() || self.0.starts_with(|c: char| c.is_ascii_digit());
                let minutes = if has_minutes { self.number(2, 2).filter(|minutes| *minutes < 60)? } else { 0 };
                Zone::Offset(i64::from(hours * 3600 + minutes * 60) * if sign == '-' { -1 } else { 1 })
            }
            Some(_) => return None,
            None if is_utc => Zone::Offset(0),
            None if name.is_empty() => return Some(Zone::Unstated),
            None => Zone::Abbreviation(name),
        };
        self.spaces();
        // Java, JavaScript and Go add the zone's name, which an offset makes redundant.
        let is_name = matches!(self.0.as_bytes(), [b'[', .., b']'] | [b'(', .., b')'])
            || (self.0.ends_with('T') && self.0.bytes().all(|b| b.is_ascii_uppercase()))
            || self.0 == "UTC";
        if is_name && matches!(zone, Zone::Offset(_)) {
            self.0 = "";
        }
        Some(zone)
    }
}
