//! Confluent's framing. A schema's id stands before the payload or in a header: the byte 0 and a number of four
//! bytes, or the byte 1 and a GUID. For Protobuf the way to the message within its file follows.

use std::fmt::{Display, Formatter};

use crate::decode::input::Metadata;
use uuid::Uuid;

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
    /// `None` if it follows the id.
    payload: Option<&'a [u8]>,
}

impl<'a> Frame<'a> {
    /// `None`: the bytes are not framed.
    #[inline]
    pub fn of(part: Part, bytes: &'a [u8], metadata: &'a dyn Metadata) -> Result<Option<Self>, String> {
        let name = match part {
            Part::Key => "__key_schema_id",
            Part::Value => "__value_schema_id",
        };
        let Some(header) = metadata.header(name) else {
            return Ok(split_id(bytes).map(|(id, after_id)| Self { id, after_id, payload: None }));
        };
        let (id, after_id) = split_id(header).ok_or_else(|| format!("the header {name} holds no schema id"))?;
        Ok(Some(Self { id, after_id, payload: Some(bytes) }))
    }

    /// With the indexes, if it `has_indexes`. None stands for the file's first message.
    #[inline]
    pub fn payload(mut self, has_indexes: bool) -> Result<(Vec<usize>, &'a [u8]), String> {
        let rest = &mut self.after_id;
        let indexes = match has_indexes {
            true => zigzag(rest)
                .filter(|count| *count <= MAX_INDEXES)
                .and_then(|count| (0..count).map(|_| zigzag(rest)).collect())
                .ok_or("the record's Protobuf message indexes are damaged")?,
            false => Vec::new(),
        };
        Ok((indexes, self.payload.unwrap_or(self.after_id)))
    }
}

fn split_id(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes.split_first()? {
        (0, rest) => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Number(u32::from_be_bytes(*id)), rest)),
        (1, rest) => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Guid(Uuid::from_bytes(*id)), rest)),
        _ => None,
    }
}

/// `None` also if it is negative.
fn zigzag(bytes: &mut &[u8]) -> Option<usize> {
    let encoded = prost::encoding::decode_varint(bytes).ok().filter(|encoded| encoded % 2 == 0)?;
    usize::try_from(encoded / 2).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Header(Option<Vec<u8>>);

    impl Metadata for Header {
        fn header(&self, name: &str) -> Option<&[u8]> {
            self.0.as_deref().filter(|_| name == "__value_schema_id")
        }
    }

    fn read(value: &[u8], header: &Header, has_indexes: bool) -> Option<(SchemaId, Vec<usize>, Vec<u8>)> {
        let frame = Frame::of(Part::Value, value, header).ok()??;
        let id = frame.id;
        frame.payload(has_indexes).ok().map(|(indexes, payload)| (id, indexes, payload.into()))
    }

    #[test]
    fn any_frame_reads_back_and_no_part_of_one_passes_for_it() {
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (id, mut frame) = match (rng.bool(), rng.u128(..)) {
                (true, id) => (SchemaId::Number(id as u32), [&[0][..], &(id as u32).to_be_bytes()].concat()),
                (false, id) => (SchemaId::Guid(Uuid::from_u128(id)), [&[1][..], &id.to_be_bytes()].concat()),
            };
            let has_indexes = rng.bool();
            let indexes: Vec<usize> =
                (0..rng.usize(..4) * usize::from(has_indexes)).map(|_| rng.usize(..300)).collect();
            for number in [indexes.len()].iter().chain(&indexes).filter(|_| has_indexes) {
                prost::encoding::encode_varint(*number as u64 * 2, &mut frame);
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
