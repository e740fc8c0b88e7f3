//! How a store fails.

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// Worth trying again.
    #[error("{0}")]
    Transient(String),
    /// Stored bytes cannot be read, so only a rebuild helps.
    #[error("{0}")]
    Damaged(String),
    /// Too many of this process's calls are waiting for the store. The store itself may be healthy.
    #[error("{0}")]
    Overloaded(String),
    /// The server's access rules forbid the request. The rules may change, so it is worth trying again.
    #[error("{0}")]
    Forbidden(String),
    /// A query holds a text that the user's own database cannot represent.
    #[error("the database cannot convert a text to its character set or collation")]
    Untranslatable,
    /// Going on would damage the figures: the process stops.
    #[error("{0}")]
    Fatal(String),
}

pub type StoreResult<T> = Result<T, StoreError>;
