//! The erasures that apply to a keyspace, and how far the keyspace has taken them on.

use std::sync::{Arc, Mutex};

use super::Layout;
use crate::sources::kafka::ErasureScope;
use crate::stores::redis::Keyspace;

#[derive(Clone)]
pub struct StoreErasures {
    pub scope: ErasureScope,
    /// Has the set. A rebuild's keyspace has no set of its own.
    pub(super) live: Keyspace,
    pub(super) last_adoption: Arc<Mutex<Option<Adoption>>>,
}

/// A keyspace in this state has all the erasures that the process knew of at `scope_version`.
#[derive(PartialEq)]
pub(super) struct Adoption {
    salt: String,
    erased: u64,
    scope_version: usize,
}

impl Adoption {
    pub(super) fn new(layout: &Layout, scope_version: usize) -> Option<Self> {
        Some(Self { salt: layout.salt.clone(), erased: layout.erased, scope_version })
    }
}

impl StoreErasures {
    pub fn new(scope: ErasureScope, live: &Keyspace) -> Self {
        Self { scope, live: live.clone(), last_adoption: Arc::default() }
    }
}
