//! Avro container files: a header with the schema, then blocks of records. Each record is handed on as JSON.
//! The library's own reader would drop what Debezium's schemas say of their times.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use apache_avro::{Codec, Schema};

use super::{Body, Ending, Record, Records, Text};
use crate::decode::{AvroSchema, Decoder};

pub const MAGIC: [u8; 4] = *b"Obj\x01";

pub struct Container {
    bytes: Text,
    schema: AvroSchema,
    codec: Codec,
    /// Ends the header and each block.
    marker: [u8; 16],
    block: Vec<u8>,
    /// In the block: where the next record starts, and how many are left.
    at: usize,
    left: u64,
    number: u64,
    json: Result<String, String>,
}

fn read(bytes: &mut Text, schema: &Schema) -> Result<Value> {
    let value = GenericDatumReader::builder(schema).build()?.read_value(bytes);
    value.map_err(|error| anyhow!("the Avro file is cut off or damaged: {error}"))
}

fn read_marker(bytes: &mut Text) -> Result<[u8; 16]> {
    let mut marker = [0; 16];
    bytes.read_exact(&mut marker).context("the Avro file is cut off")?;
    Ok(marker)
}

impl Container {
    pub fn new(mut bytes: Text, decoder: &Decoder) -> Result<Self> {
        AvroSchema::set_up();
        bytes.consume(MAGIC.len());
        let Value::Map(header) = read(&mut bytes, &Schema::parse_str(r#"{"type": "map", "values": "bytes"}"#)?)? else {
            bail!("the Avro file has no header");
        };
        let text = |name: &str| match header.get(name) {
            Some(Value::Bytes(bytes)) => std::str::from_utf8(bytes).ok(),
            _ => None,
        };
        let schema = decoder.avro_schema(text("avro.schema").context("the Avro file has no schema")?);
        let schema = schema.map_err(|cause| anyhow!("its schema cannot be read: {cause}"))?;
        let codec = text("avro.codec").unwrap_or("null").parse().ok();
        let codec = codec.context("its Avro codec is none of null, deflate, snappy and zstandard")?;
        let marker = read_marker(&mut bytes)?;
        Ok(Self { bytes, schema, codec, marker, block: Vec::new(), at: 0, left: 0, number: 0, json: Ok(String::new()) })
    }

    fn read_block(&mut self) -> Result<()> {
        let parts = (read(&mut self.bytes, &Schema::Long)?, read(&mut self.bytes, &Schema::Bytes)?);
        let (Value::Long(count), Value::Bytes(block)) = parts else { bail!("the Avro file is damaged") };
        ensure!(read_marker(&mut self.bytes)? == self.marker, "the Avro file is damaged after record {}", self.number);
        self.block = block;
        self.at = 0;
        self.codec.decompress(&mut self.block).context("a block of the Avro file cannot be unpacked")?;
        // Records of no bytes could be declared without end.
        let count = u64::try_from(count).ok().filter(|count| *count <= self.block.len() as u64);
        self.left = count.context("a block of the Avro file declares more records than it has bytes")?;
        Ok(())
    }
}

impl Records for Container {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        while self.left == 0 {
            ensure!(self.at == self.block.len(), "the Avro file has stray bytes after record {}", self.number);
            if self.bytes.fill_buf()?.is_empty() {
                return Ok(None);
            }
            self.read_block()?;
        }
        self.left = self.left - 1;
        self.number = self.number + 1;
        let mut rest = &self.block[self.at..];
        // Where the next one starts is then unknown, so this ends the file.
        self.json = self.schema.read(&mut rest).map_err(|why| anyhow!("record {}: {why}", self.number))?.json();
        self.at = self.block.len() - rest.len();
        let (raw, body) = match &self.json {
            Ok(json) => (json.as_bytes(), Body::Value),
            Err(why) => (&[][..], Body::Bad(why)),
        };
        Ok(Some(Record { line: self.number, raw, content: raw, ending: Ending::Whole, body }))
    }
}
