//! What sqlx's errors mean to tallyd.

use sqlx::error::DatabaseError;
use sqlx::mysql::MySqlDatabaseError;

use crate::stores::StoreError;

const UNTRANSLATABLE_CHARACTER: &str = "22P05";
/// MySQL's numbers for collations that cannot be mixed, and for parameters that cannot be converted.
const MYSQL_CHARACTER_ERRORS: [u16; 5] = [1267, 1270, 1271, 3854, 3988];
/// A prepared statement exists already, or is gone. Going on would run one statement in another's place.
const STATEMENT_COLLISIONS: [&str; 2] = ["42P05", "26000"];
/// The low byte of each of SQLite's extended codes for a locked file.
const SQLITE_BUSY: u32 = 5;

const CERTIFICATE_RULES: &str = "the server needs an X.509 v3 certificate; to be verified, the certificate must come \
    from a trusted authority, have the host as a subjectAltName, and not be marked CA:TRUE";

pub fn is_sqlite_busy(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(DatabaseError::code);
    code.and_then(|code| code.parse::<u32>().ok()).is_some_and(|code| code & 0xff == SQLITE_BUSY)
}

fn refusal(error: &dyn DatabaseError) -> StoreError {
    let code = error.code().unwrap_or_default();
    if STATEMENT_COLLISIONS.contains(&code.as_ref()) {
        return StoreError::Fatal("a pooler shares this connection with other clients; put it in session mode".into());
    }

    // The server's own message may quote the text.
    let mysql_number = error.try_downcast_ref::<MySqlDatabaseError>().map(MySqlDatabaseError::number);
    if code == UNTRANSLATABLE_CHARACTER || mysql_number.is_some_and(|number| MYSQL_CHARACTER_ERRORS.contains(&number)) {
        return StoreError::Untranslatable;
    }
    StoreError::Transient(format!("the database refused: {}", error.message()))
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::Database(error) => refusal(error.as_ref()),
            // This is the kind that rustls gives to a handshake that it refuses.
            sqlx::Error::Io(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                Self::Transient(format!("TLS with the database failed: {error}; {CERTIFICATE_RULES}"))
            }
            sqlx::Error::Io(error) => Self::Transient(format!("the database is unreachable: {error}")),
            error => Self::Transient(format!("the database failed: {error}")),
        }
    }
}
