//! What librdkafka can do and the rdkafka crate cannot. All of tallyd's unsafe code.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};
use std::ptr::{null, null_mut};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as rd;
use rdkafka::client::Client;
use rdkafka::message::BorrowedMessage;
use rdkafka::types::{RDKafkaAdminOp, RDKafkaErrorCode, RDKafkaRespErr};

use super::{Topic, Topics};

/// The crate's own lookup panics on any header whose name is not UTF-8.
pub fn last_header<'a>(message: &'a BorrowedMessage<'_>, name: &str) -> Option<&'a [u8]> {
    let name = CString::new(name).ok()?;
    let mut headers = null_mut();
    let mut value = null();
    let mut size = 0;
    // SAFETY: the message owns its headers and their values, and outlives the slice.
    unsafe {
        let ok = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;
        let found = rd::rd_kafka_message_headers(message.ptr(), &mut headers) == ok
            && rd::rd_kafka_header_get_last(headers, name.as_ptr(), &mut value, &mut size) == ok;
        (found && !value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), size))
    }
}

/// Each name with its value. The crate's own iterator panics on a name that is not UTF-8.
pub fn headers<'a>(message: &'a BorrowedMessage<'_>) -> Vec<(&'a [u8], Option<&'a [u8]>)> {
    let mut headers = null_mut();
    let mut name = null();
    let mut value = null();
    let mut size = 0;
    let ok = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;
    // SAFETY: the message owns its headers, whose names end in NUL, and outlives the slices.
    unsafe {
        if rd::rd_kafka_message_headers(message.ptr(), &mut headers) != ok {
            return Vec::new();
        }
        let header_at = |at: usize| {
            (rd::rd_kafka_header_get_all(headers, at, &mut name, &mut value, &mut size) == ok).then(|| {
                let value = (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), size));
                (CStr::from_ptr(name).to_bytes(), value)
            })
        };
        (0..).map_while(header_at).collect()
    }
}

/// A librdkafka object and the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the pointer came from the matching constructor and is freed only here.
            unsafe { self.1(self.0) }
        }
    }
}

/// The brokers' ids. The crate can ask only about one topic, or about all.
pub fn brokers<X: ClientContext>(client: &Client<X>, timeout: Duration) -> Option<Vec<i32>> {
    let mut metadata = null();
    let millis = i32::try_from(timeout.as_millis()).unwrap_or(i32::MAX);
    // SAFETY: on success `metadata` is ours, and has `broker_cnt` brokers, which are copied before it is freed.
    unsafe {
        let error = rd::rd_kafka_metadata(client.native_ptr(), 0, null_mut(), &mut metadata, millis);
        (error == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR).then(|| {
            let ids = (0..(*metadata).broker_cnt as usize).map(|at| (*(*metadata).brokers.add(at)).id).collect();
            rd::rd_kafka_metadata_destroy(metadata);
            ids
        })
    }
}

pub struct AdminError {
    pub code: RDKafkaErrorCode,
    pub cause: String,
}

/// Asks a broker, never a cache, and creates nothing. The crate's metadata has no topic ids.
pub fn describe_topics<X: ClientContext>(
    client: &Client<X>,
    broker: i32,
    names: &[String],
    timeout: Duration,
) -> Result<Topics, AdminError> {
    let names: Vec<CString> = names.iter().filter_map(|name| CString::new(name.as_str()).ok()).collect();
    let mut pointers: Vec<*const c_char> = names.iter().map(|name| name.as_ptr()).collect();
    let millis = i32::try_from(timeout.as_millis()).unwrap_or(i32::MAX);
    // SAFETY: librdkafka copies the names and options before `DescribeTopics` returns. All that is
    // read from the result belongs to `event`, and is copied while that lives.
    unsafe {
        let text = |text: *const c_char| CStr::from_ptr(text).to_string_lossy().into_owned();
        let client = client.native_ptr();
        let queue = Owned(rd::rd_kafka_queue_new(client), rd::rd_kafka_queue_destroy);
        let wanted = rd::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let wanted = Owned(wanted, rd::rd_kafka_TopicCollection_destroy);
        let options = rd::rd_kafka_AdminOptions_new(client, RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        let options = Owned(options, rd::rd_kafka_AdminOptions_destroy);
        let mut unused: [c_char; 128] = [0; 128];
        rd::rd_kafka_AdminOptions_set_request_timeout(options.0, millis, unused.as_mut_ptr(), unused.len());
        rd::rd_kafka_AdminOptions_set_broker(options.0, broker, unused.as_mut_ptr(), unused.len());
        rd::rd_kafka_DescribeTopics(client, wanted.0, options.0, queue.0);

        let event = Owned(rd::rd_kafka_queue_poll(queue.0, millis.saturating_add(1000)), rd::rd_kafka_event_destroy);
        if event.0.is_null() || rd::rd_kafka_event_error(event.0) == RDKafkaRespErr::RD_KAFKA_RESP_ERR__TIMED_OUT {
            return Err(AdminError { code: RDKafkaErrorCode::OperationTimedOut, cause: "no broker answered".into() });
        }
        let code = rd::rd_kafka_event_error(event.0);
        if code != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
            return Err(AdminError { code: code.into(), cause: text(rd::rd_kafka_event_error_string(event.0)) });
        }
        let mut count = 0;
        let result = rd::rd_kafka_event_DescribeTopics_result(event.0);
        let described = rd::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        let mut topics = Topics::new();
        for topic in (0..count).map(|at| *described.add(at)) {
            let name = text(rd::rd_kafka_TopicDescription_name(topic));
            let error = rd::rd_kafka_TopicDescription_error(topic);
            match rd::rd_kafka_error_code(error) {
                RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => {}
                RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART => continue,
                code => {
                    let cause = format!("topic {name}: {}", text(rd::rd_kafka_error_string(error)));
                    return Err(AdminError { code: code.into(), cause });
                }
            }
            let id = rd::rd_kafka_TopicDescription_topic_id(topic);
            let id = (rd::rd_kafka_Uuid_most_significant_bits(id), rd::rd_kafka_Uuid_least_significant_bits(id));
            let mut partitions = 0;
            rd::rd_kafka_TopicDescription_partitions(topic, &mut partitions);
            let id = (id != (0, 0)).then(|| format!("{:016x}{:016x}", id.0, id.1));
            topics.insert(name, Topic { id, partitions: partitions as i32 });
        }
        Ok(topics)
    }
}
