//! The results of games, and each player's best points in each day and week.

use std::collections::{BinaryHeap, HashMap};

use chrono::{DateTime, FixedOffset, NaiveDate};
use clap::Args;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::parts::{Event, monday_of, skewed, stamp, uuid};

const MOST_POINTS: u32 = 1_000_000;
/// How many of the latest games a duplicate may repeat.
const RECENT: usize = 10_000;

#[derive(Clone, Copy, Args)]
pub struct GameShape {
    #[arg(long, default_value_t = 100_000)]
    players: u32,
    /// Players are equally busy, early games have more points, and half of the retractions take a player's best game
    #[arg(long)]
    deep: bool,
}

struct Game {
    player: u32,
    points: u32,
    at: DateTime<FixedOffset>,
    is_void: bool,
}

/// Games are ordered by their points.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Ranked {
    points: u32,
    number: usize,
}

pub struct Games {
    shape: GameShape,
    has_ids: bool,
    /// A game's number is its index here.
    played: Vec<Game>,
    /// Each player's games, if the shape is `deep`. Void games leave when they reach the top.
    ranked: HashMap<u32, BinaryHeap<Ranked>>,
}

impl Games {
    pub fn new(shape: GameShape, has_ids: bool) -> Self {
        Self { shape, has_ids, played: Vec::new(), ranked: HashMap::new() }
    }

    /// With ids, a tenth of the events repeat a recent game, and a tenth retract a game of any age.
    pub fn event_at(&mut self, rng: &mut Rng, at: DateTime<FixedOffset>) -> Event {
        if !self.has_ids || self.played.is_empty() {
            return self.play(rng, at);
        }

        match rng.u8(0..10) {
            0 => {
                let count = self.played.len();
                self.event(rng.usize(count.saturating_sub(RECENT)..count), "FINISHED")
            }
            1 => self.retract(rng),
            _ => self.play(rng, at),
        }
    }

    /// The boards by kind of period, each keyed `<first date>|<player>`.
    pub fn boards(&self) -> Value {
        json!({ "day": self.best_points(|day| day), "week": self.best_points(monday_of) })
    }

    fn best_points(&self, period_of: fn(NaiveDate) -> NaiveDate) -> HashMap<String, u32> {
        let mut bests = HashMap::new();
        for game in self.played.iter().filter(|game| !game.is_void) {
            let best = bests.entry((period_of(game.at.date_naive()), game.player)).or_default();
            *best = game.points.max(*best);
        }
        bests.into_iter().map(|((date, player), points)| (format!("{date}|player-{player}"), points)).collect()
    }

    fn play(&mut self, rng: &mut Rng, at: DateTime<FixedOffset>) -> Event {
        let number = self.played.len();
        let player = if self.shape.deep { rng.u32(1..=self.shape.players) } else { skewed(rng, self.shape.players) };
        let mut points = rng.u32(1..=MOST_POINTS);
        if self.shape.deep {
            // The best games are then old and stored. A recent game would meet its retraction within one batch.
            points += MOST_POINTS.saturating_sub(number as u32);
            self.ranked.entry(player).or_default().push(Ranked { points, number });
        }

        self.played.push(Game { player, points, at, is_void: false });
        self.event(number, "FINISHED")
    }

    /// Now and then the game is void already, which makes the retraction a duplicate.
    fn retract(&mut self, rng: &mut Rng) -> Event {
        let mut number = rng.usize(0..self.played.len());
        if self.shape.deep && rng.bool() {
            number = self.take_best(self.played[number].player).unwrap_or(number);
        }

        self.played[number].is_void = true;
        self.event(number, "VOID")
    }

    fn take_best(&mut self, player: u32) -> Option<usize> {
        let ranked = self.ranked.get_mut(&player)?;
        loop {
            let number = ranked.pop()?.number;
            if !self.played[number].is_void {
                return Some(number);
            }
        }
    }

    fn event(&self, number: usize, status: &str) -> Event {
        let game = &self.played[number];
        let key = self.has_ids.then(|| uuid(number as u64));
        let id_field = key.as_ref().map_or_else(String::new, |id| format!(r#""gameId":"{id}","#));
        let value = format!(
            r#"{{{id_field}"status":"{status}","player":"player-{}","points":{},"playedAt":"{}"}}"#,
            game.player,
            game.points,
            stamp(game.at)
        );
        Event { key, value }
    }
}
