//! Reads the cells of a period's board. Plain commands do so, because Redis hashes every byte that enters Lua.

use super::entry::damaged;
use super::keys;
use super::scores::{Cell, ScoredLine, Scorer};
use crate::stores::StoreResult;
use crate::stores::redis::Keyspace;

/// `HMGET` or `ZMSCORE`.
fn look_up(command_name: &str, key: String, items: &[&[u8]]) -> redis::Cmd {
    let mut command = redis::cmd(command_name);
    command.arg(key);
    for item in items {
        command.arg(item);
    }
    command
}

/// Each item's cell as it is stored; empty if the item has none.
pub async fn read_stored(keyspace: &Keyspace, board: &str, items: &[&[u8]]) -> StoreResult<Vec<Vec<u8>>> {
    keyspace.redis.run(&look_up("HMGET", keyspace.key(keys::tallies(board)), items)).await
}

/// Returns a cell for each item.
pub async fn read(keyspace: &Keyspace, scorer: &Scorer, board: &str, items: &[&[u8]]) -> StoreResult<Vec<Cell>> {
    if items.is_empty() {
        return Ok(Vec::new());
    }
    if scorer.is_score_whole_tally() {
        let scores: Vec<Option<f64>> = keyspace.redis.run(&look_up("ZMSCORE", keyspace.key(board), items)).await?;
        let cell_of =
            |score: f64| Cell::of(scorer.tally(&ScoredLine { weight: score as i64, ..ScoredLine::default() }));
        return Ok(scores.into_iter().map(|score| score.map(cell_of).unwrap_or_default()).collect());
    }

    let stored = read_stored(keyspace, board, items).await?;
    stored.iter().map(|bytes| Cell::take(&mut bytes.as_slice()).ok_or_else(damaged)).collect()
}
