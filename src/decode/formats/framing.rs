//! Confluent's framing. A schema's id stands before the payload or in a header: the byte 0 and a number of four
//! bytes, or the byte 1 and a GUID. For Protobuf, the indexes that lead to the message within its file follow the id.

use std::fmt::{Display, Formatter};

use uuid::Uuid;

use crate::decode::input::Metadata;

const NUMBER_MARKER: u8 = 0;
const GUID_MARKER: u8 = 1;

const MAX_INDEXES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaId {
    Number(u32),
    Guid(Uuid),
}

impl Display for SchemaId {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(formatter),
            Self::Guid(guid) => guid.fmt(formatter),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Part {
    Key,
    Value,
}

pub struct Frame<'a> {
    pub id: SchemaId,
    after_id: &'a [u8],
    /// The payload, if the framing is in a header. Otherwise the payload follows the framing in `after_id`.
    separate_payload: Option<&'a [u8]>,
}

/// What a frame holds beside the schema's id.
pub struct Unframed<'a> {
    /// The indexes that lead to a Protobuf message. An empty list stands for the file's first message.
    pub indexes: Vec<usize>,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// `None` if the bytes are not framed.
    #[inline]
    pub fn find(part: Part, bytes: &'a [u8], metadata: &'a dyn Metadata) -> Result<Option<Self>, String> {
        let name = match part {
            Part::Key => "__key_schema_id",
            Part::Value => "__value_schema_id",
        };
        let Some(header) = metadata.header(name) else { return Ok(Self::parse(bytes)) };
        let frame = Self::parse(header).ok_or_else(|| format!("the header {name} holds no schema id"))?;
        Ok(Some(Self { separate_payload: Some(bytes), ..frame }))
    }

    /// `None` unless the bytes start with a schema's id.
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (marker, rest) = bytes.split_first()?;
        let (id, after_id) = match *marker {
            NUMBER_MARKER => {
                let (number, after_id) = rest.split_first_chunk::<4>()?;
                (SchemaId::Number(u32::from_be_bytes(*number)), after_id)
            }
            GUID_MARKER => {
                let (guid, after_id) = rest.split_first_chunk::<16>()?;
                (SchemaId::Guid(Uuid::from_bytes(*guid)), after_id)
            }
            _ => return None,
        };
        Some(Self { id, after_id, separate_payload: None })
    }

    /// `has_indexes` says whether the schema is Protobuf, which the frame itself does not tell.
    #[inline]
    pub fn unframe(self, has_indexes: bool) -> Result<Unframed<'a>, String> {
        let mut rest = self.after_id;
        let indexes = if has_indexes {
            take_indexes(&mut rest).ok_or("the record's Protobuf message indexes are damaged")?
        } else {
            Vec::new()
        };
        Ok(Unframed { indexes, payload: self.separate_payload.unwrap_or(rest) })
    }
}

/// Takes a count, and then as many indexes, off the front of `bytes`.
fn take_indexes(bytes: &mut &[u8]) -> Option<Vec<usize>> {
    let count = take_zigzag(bytes)?;
    if count > MAX_INDEXES {
        return None;
    }
    (0..count).map(|_| take_zigzag(bytes)).collect()
}

/// Takes a zigzag varint off the front of `bytes`. `None` if the number is damaged or negative.
fn take_zigzag(bytes: &mut &[u8]) -> Option<usize> {
    let encoded = prost::encoding::decode_varint(bytes).ok()?;
    let is_negative = encoded % 2 == 1;
    if is_negative {
        return None;
    }
    usize::try_from(encoded / 2).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Header(Option<Vec<u8>>);

    impl Metadata for Header {
        fn header(&self, name: &str) -> Option<&[u8]> {
            if name == "__value_schema_id" { self.0.as_deref() } else { None }
        }
    }

    fn read(value: &[u8], header: &Header, has_indexes: bool) -> Option<(SchemaId, Vec<usize>, Vec<u8>)> {
        let frame = Frame::find(Part::Value, value, header).ok()??;
        let id = frame.id;
        let Unframed { indexes, payload } = frame.unframe(has_indexes).ok()?;
        Some((id, indexes, payload.into()))
    }

    #[test]
    fn any_frame_reads_back_and_no_part_of_one_passes_for_it() {
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let is_number = rng.bool();
            let bits = rng.u128(..);
            let (id, mut frame) = if is_number {
                (SchemaId::Number(bits as u32), [&[0][..], &(bits as u32).to_be_bytes()].concat())
            } else {
                (SchemaId::Guid(Uuid::from_u128(bits)), [&[1][..], &bits.to_be_bytes()].concat())
            };

            let has_indexes = rng.bool();
            let index_count = rng.usize(..4);
            let mut indexes: Vec<usize> = Vec::new();
            if has_indexes {
                indexes.extend((0..index_count).map(|_| rng.usize(..300)));
                for number in [index_count].iter().chain(&indexes) {
                    prost::encoding::encode_varint(*number as u64 * 2, &mut frame);
                }
            }

            let payload: Vec<u8> = (0..rng.usize(..20)).map(|_| rng.u8(..3)).collect();
            let expected = Some((id, indexes, payload.clone()));
            assert_eq!(read(&[&frame[..], &payload].concat(), &Header(None), has_indexes), expected, "seed {seed}");
            assert_eq!(read(&payload, &Header(Some(frame.clone())), has_indexes), expected, "seed {seed}");

            let cut = &frame[..rng.usize(..frame.len())];
            assert_eq!(read(cut, &Header(None), has_indexes), None, "seed {seed}");
            assert_eq!(read(&payload, &Header(Some(cut.into())), has_indexes), None, "seed {seed}");
        }
    }

    #[test]
    fn a_negative_or_huge_count_of_indexes_is_refused() {
        for count in [&[1][..], &[0xfe, 0xff, 0xff, 0xff, 0x0f], &[0xff; 11]] {
            assert_eq!(read(&[&[0, 0, 0, 0, 1], count, &[0; 200]].concat(), &Header(None), true), None);
        }
    }
}
