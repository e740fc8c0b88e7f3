//! The values in Kafka Connect's JSON that can be read only with its schema. Decimals are bytes in base64, dates are
//! counts of days, and some of Debezium's timestamps have no zone.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, NaiveDate, NaiveDateTime};
use serde_json::Value as Json;

use crate::decode::values::number::Amount;

/// The largest power of ten that fits an `i128`.
const MAX_SCALE: i64 = 38;

pub fn has_decimals_or_dates(schema: &str) -> bool {
    schema.contains("Decimal\"") || schema.contains(".Date\"")
}

pub fn has_zoneless_times(schema: &str) -> bool {
    schema.split("io.debezium.time.").skip(1).any(|after_prefix| {
        let type_name = after_prefix.split('"').next().unwrap_or_default();
        type_name != "ZonedTimestamp" && type_name.ends_with("Timestamp")
    })
}

/// Rewrites the decimals and dates in `value` as text. With `has_wall_clocks`, a timestamp without a zone becomes a
/// text without an offset.
pub fn apply_schema(schema: &Json, value: &mut Json, has_wall_clocks: bool) {
    if let Some(text) = as_text(schema, value, has_wall_clocks) {
        *value = Json::String(text);
    }

    if let Some(fields) = schema["fields"].as_array() {
        for field in fields {
            if let Some(name) = field["field"].as_str()
                && let Some(member) = value.get_mut(name)
            {
                apply_schema(field, member, has_wall_clocks);
            }
        }
    }

    if let Some(items) = value.as_array_mut() {
        for item in items {
            apply_schema(&schema["items"], item, has_wall_clocks);
        }
    }
}

/// The text that `value` stands for. `None` if the value is to stay as it is.
fn as_text(schema: &Json, value: &Json, has_wall_clocks: bool) -> Option<String> {
    match schema["name"].as_str().unwrap_or_default() {
        "org.apache.kafka.connect.data.Decimal" => {
            let scale: i64 = schema["parameters"]["scale"].as_str()?.parse().ok()?;
            base64_decimal_text(value, scale)
        }
        "io.debezium.data.VariableScaleDecimal" => base64_decimal_text(&value["value"], value["scale"].as_i64()?),
        "org.apache.kafka.connect.data.Date" | "io.debezium.time.Date" => {
            let days = i32::try_from(value.as_i64()?).ok()?;
            Some(NaiveDate::from_epoch_days(days)?.to_string())
        }
        type_name if has_wall_clocks => Some(wall_clock(type_name, value)?.to_string()),
        _ => None,
    }
}

fn wall_clock(type_name: &str, value: &Json) -> Option<NaiveDateTime> {
    let as_if_utc = match type_name.strip_prefix("io.debezium.time.")? {
        "Timestamp" => DateTime::from_timestamp_millis(value.as_i64()?)?,
        "MicroTimestamp" => DateTime::from_timestamp_micros(value.as_i64()?)?,
        "NanoTimestamp" => DateTime::from_timestamp_nanos(value.as_i64()?),
        "IsoTimestamp" => value.as_str()?.parse().ok()?,
        _ => return None,
    };
    Some(as_if_utc.naive_utc())
}

fn base64_decimal_text(encoded: &Json, scale: i64) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(encoded.as_str()?).ok()?;
    decimal_text(&bytes, scale)
}

/// The bytes are the unscaled value: big-endian, in two's complement. `None` if the decimal does not fit an `i128`.
pub fn decimal_text(bytes: &[u8], scale: i64) -> Option<String> {
    let is_negative = *bytes.first()? >= 0x80;
    let mut unscaled: i128 = if is_negative { -1 } else { 0 };
    for byte in bytes {
        unscaled = unscaled.checked_mul(256)? | i128::from(*byte);
    }

    if (0..=MAX_SCALE).contains(&scale) {
        return Some(Amount { units: unscaled, decimals: scale as u8 }.to_string());
    }

    // A negative scale appends zeros.
    let zeros = u32::try_from(scale.checked_neg()?).ok()?;
    let units = unscaled.checked_mul(10i128.checked_pow(zeros)?)?;
    Some(Amount::whole(units).to_string())
}
