//! Records in Kafka: a place in a partition, the dead-letter topic, the erasure topic, and publishing.

mod cursor;
mod dead_letters;
mod erasures;
mod exported;
mod letter_reader;
mod own_topic;
mod past_rejections;
mod publisher;
mod resend;

pub use cursor::{Cursor, Obstacle, RecordAction};
pub use dead_letters::{DeadLetters, Letter};
pub use erasures::{ErasedItems, ErasureLog, ErasureScope};
pub use exported::{Bytes, ExportedHeader, ExportedLetter};
pub use letter_reader::{LetterIds, LetterSummary, StoredLetter, read_letters};
pub use own_topic::topic_bounds;
pub use past_rejections::{PastRejections, RejectionLog};
pub use publisher::{Producer, Publication, Publisher};
pub use resend::{Mend, Mended, Origin, PostMark, Resend};
