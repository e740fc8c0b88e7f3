//! The inbox, the sightings and the journal are Redis lists of packets. A packet holds what one script appended, such
//! as a batch.
//!
//! Each packet starts with a unique token. A script that finds a token at the expected index therefore knows that the
//! list still starts with the packets that were read.

use std::sync::LazyLock;

use super::entry::damaged;
use super::script::script;
use super::{FORMAT, keys};
use crate::stores::StoreResult;
use crate::stores::redis::{Keyspace, Script};

const TOKEN_BYTES: usize = 16;
/// A packet's token is followed by the format. The format tells a migration which packets are converted already.
pub const HEAD_BYTES: usize = TOKEN_BYTES + 1;

/// How much one `LRANGE` is meant to bring.
const PAGE_BYTES: usize = 2 << 20;
const FIRST_PAGE_PACKETS: usize = 4;
const MAX_PAGE_PACKETS: usize = 64;

pub static APPEND: LazyLock<Script> = LazyLock::new(|| script("", include_str!("append.lua")));

/// A new packet whose body is the parts, one after another.
pub fn packet_of(parts: &[&[u8]]) -> Vec<u8> {
    let body_bytes: usize = parts.iter().map(|part| part.len()).sum();
    let mut packet = Vec::with_capacity(HEAD_BYTES + body_bytes);
    packet.extend_from_slice(uuid::Uuid::new_v4().as_bytes());
    packet.push(FORMAT as u8);
    for part in parts {
        packet.extend_from_slice(part);
    }
    packet
}

/// The number of a writer whose entries cannot bring a conflict that anybody asks about.
pub const NO_WRITER: u32 = 0;

/// A packet for a ledger: its writer's number (4), then entries. Empty if there is no entry.
pub fn packet_of_entries(writer: u32, entries: &[u8]) -> Vec<u8> {
    if entries.is_empty() {
        return Vec::new();
    }
    packet_of(&[&writer.to_be_bytes(), entries])
}

pub fn body_of(packet: &[u8]) -> StoreResult<&[u8]> {
    match packet.get(TOKEN_BYTES..) {
        Some([format, body @ ..]) if u32::from(*format) == FORMAT => Ok(body),
        _ => Err(damaged()),
    }
}

fn token_of(packet: &[u8]) -> &[u8] {
    packet.get(..TOKEN_BYTES).unwrap_or(packet)
}

/// Whether no packet waits in any list.
pub async fn are_empty(keyspace: &Keyspace) -> StoreResult<bool> {
    let lists = [keys::INBOX, keys::SIGHTINGS, keys::JOURNAL].map(|name| keyspace.key(name));
    let filled_lists: usize = keyspace.redis.run(redis::cmd("EXISTS").arg(&lists)).await?;
    Ok(filled_lists == 0)
}

/// Whether the last of a list's first `count` packets has this token.
pub async fn ends_with_token(keyspace: &Keyspace, name: &str, count: usize, token: &[u8]) -> StoreResult<bool> {
    let packet: Vec<u8> =
        keyspace.redis.run(redis::cmd("LINDEX").arg(keyspace.key(name)).arg(count.saturating_sub(1))).await?;
    Ok(token_of(&packet) == token)
}

/// Reads a list's first packets, a page at a time.
pub struct QueueReader<'a> {
    keyspace: &'a Keyspace,
    key: String,
    /// How many packets have been read.
    pub packets: usize,
    /// The size of the packets that have been read.
    pub bytes: usize,
    pub last_token: Vec<u8>,
}

impl<'a> QueueReader<'a> {
    pub fn new(keyspace: &'a Keyspace, name: &str) -> Self {
        Self { keyspace, key: keyspace.key(name), packets: 0, bytes: 0, last_token: Vec::new() }
    }

    /// The next packets among the first `count`. Returns `None` if the list has been trimmed or replaced meanwhile.
    pub async fn next_page(&mut self, count: usize) -> StoreResult<Option<Vec<Vec<u8>>>> {
        debug_assert!(self.packets < count, "a packet is left to read");

        // Pages overlap by a packet, which shows that they come from the same list.
        let start = self.packets.saturating_sub(1);
        let end = count.min(self.packets + self.page_packets());
        let mut page: Vec<Vec<u8>> =
            self.keyspace.redis.run(redis::cmd("LRANGE").arg(&self.key).arg(start).arg(end - 1)).await?;
        if page.len() != end - start {
            return Ok(None);
        }
        if self.packets > 0 {
            let overlap = page.remove(0);
            if token_of(&overlap) != self.last_token {
                return Ok(None);
            }
        }

        self.packets = end;
        self.bytes += page.iter().map(Vec::len).sum::<usize>();
        self.last_token = page.last().map(|packet| token_of(packet).to_vec()).unwrap_or_default();
        Ok(Some(page))
    }

    /// How many packets the next page should have, judging by the packets so far.
    fn page_packets(&self) -> usize {
        let Some(mean_bytes) = self.bytes.checked_div(self.packets) else { return FIRST_PAGE_PACKETS };
        (PAGE_BYTES / mean_bytes.max(1)).clamp(1, MAX_PAGE_PACKETS)
    }
}
