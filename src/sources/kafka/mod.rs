//! Records in Kafka: a place in a partition, the dead-letter topic, and publishing.

mod cursor;
mod dead_letters;
mod exported;
mod letter_reader;
mod past_rejections;
mod publisher;
mod resend;

pub use cursor::{Cursor, Obstacle, RecordAction};
pub use dead_letters::{DeadLetters, Letter};
pub use exported::{Bytes, ExportedHeader, ExportedLetter};
pub use letter_reader::{LetterIds, LetterSummary, StoredLetter, letter_bounds, read_letters};
pub use past_rejections::{PastRejections, RejectionLog};
pub use publisher::{Producer, Publication, Publisher};
pub use resend::{Mend, Mended, Origin, PostMark, Resend};
