//! What Kafka Connect's JSON means only with its schema: decimals, which are bytes in base64; dates, which are
//! counts of days; and Debezium's timestamps without a zone.

use crate::decode::values::number::Amount;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, NaiveDate, NaiveDateTime};
use serde_json::Value as Json;

pub fn has_decimals_or_dates(schema: &str) -> bool {
    schema.contains("Decimal\"") || schema.contains(".Date\"")
}

pub fn has_zoneless_times(schema: &str) -> bool {
    let is_zoneless =
        |name: &str| name.split('"').next().is_some_and(|name| name != "ZonedTimestamp" && name.ends_with("Timestamp"));
    schema.split("io.debezium.time.").skip(1).any(is_zoneless)
}

/// With `wall_clocks`, a timestamp without a zone becomes a text without an offset.
pub fn apply_schema(schema: &Json, value: &mut Json, wall_clocks: bool) {
    let plain = match schema["name"].as_str().unwrap_or_default() {
        "org.apache.kafka.connect.data.Decimal" => {
            decimal(value, schema["parameters"]["scale"].as_str().and_then(|scale| scale.parse().ok()))
        }
        "io.debezium.data.VariableScaleDecimal" => decimal(&value["value"], value["scale"].as_i64()),
        "org.apache.kafka.connect.data.Date" | "io.debezium.time.Date" => value
            .as_i64()
            .and_then(|days| NaiveDate::from_epoch_days(days.try_into().ok()?))
            .map(|day| day.to_string().into()),
        name if wall_clocks => wall_clock(name, value).map(|time| time.to_string().into()),
        _ => None,
    };
    if let Some(plain) = plain {
        *value = plain;
    }
    for field in schema["fields"].as_array().into_iter().flatten() {
        if let Some(value) = field["field"].as_str().and_then(|name| value.get_mut(name)) {
            apply_schema(field, value, wall_clocks);
        }
    }
    for item in value.as_array_mut().into_iter().flatten() {
        apply_schema(&schema["items"], item, wall_clocks);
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

fn decimal(encoded: &Json, scale: Option<i64>) -> Option<Json> {
    decimal_text(&BASE64_STANDARD.decode(encoded.as_str()?).ok()?, scale?).map(Into::into)
}

/// The bytes are the unscaled value: big-endian, in two's complement.
pub fn decimal_text(bytes: &[u8], scale: i64) -> Option<String> {
    let sign: i128 = if *bytes.first()? >= 0x80 { -1 } else { 0 };
    let unscaled = bytes.iter().try_fold(sign, |number, byte| Some(number.checked_mul(256)? | i128::from(*byte)))?;
    let amount = match scale {
        0..=38 => Amount { units: unscaled, decimals: scale as u8 },
        _ => Amount {
            units: unscaled.checked_mul(10i128.checked_pow(scale.checked_neg()?.try_into().ok()?)?)?,
            decimals: 0,
        },
    };
    Some(amount.to_string())
}
