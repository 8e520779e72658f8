//! The limits on prepared statements, and the count of the bytes that they take in a whole node.
//!
//! The count changes only where memory is allocated or freed, and so never for a Bind.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::config::Config;
use crate::mutant::planted;
use crate::wire::{ErrorResponse, sqlstate};

/// What a client may hold however full the node is, so that a few cannot lock out the rest.
const GUARANTEED_BYTES: usize = 256 * 1024;

#[derive(Debug, Default)]
pub(crate) struct Allowance {
    /// A reload changes these four.
    server_statements: AtomicUsize,
    server_bytes: AtomicUsize,
    client_bytes: AtomicUsize,
    node_bytes: AtomicUsize,
    used_bytes: AtomicUsize,
    epoch: AtomicU64,
}

impl Allowance {
    pub(crate) fn new(config: &Config) -> Arc<Self> {
        let allowance = Self::default();
        allowance.configure(config);
        Arc::new(allowance)
    }

    pub(crate) fn configure(&self, config: &Config) {
        // The statements of clients that are there already go on following them, whatever the setting.
        self.server_statements.store(config.max_prepared_statements.max(1) as usize, Relaxed);
        self.server_bytes.store(config.max_server_prepared_bytes as usize, Relaxed);
        self.client_bytes.store(config.max_client_prepared_bytes as usize, Relaxed);
        self.node_bytes.store(config.max_prepared_bytes as usize, Relaxed);
    }

    pub(super) fn server_statements(&self) -> usize {
        self.server_statements.load(Relaxed)
    }

    pub(super) fn server_bytes(&self) -> usize {
        self.server_bytes.load(Relaxed)
    }

    pub(crate) fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }

    /// Whether a client that holds `held` bytes may have `more`.
    pub(super) fn admit(&self, held: usize, more: usize) -> Result<(), ErrorResponse> {
        let setting = if held + more > self.client_bytes.load(Relaxed) && !planted!(IgnoreClientBytes) {
            "max_client_prepared_bytes"
        } else if held + more > GUARANTEED_BYTES && self.used_bytes() + more > self.node_bytes.load(Relaxed) {
            "max_prepared_bytes"
        } else {
            return Ok(());
        };
        let message = format_args!("no room for another prepared statement ({setting})");
        Err(ErrorResponse::new(sqlstate::PROGRAM_LIMIT_EXCEEDED, message))
    }

    /// How many times a server has found a statement outdated. Such a change need not show in a description,
    /// so whoever prepares afterwards gets nothing that was parsed before.
    pub(crate) fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }

    /// Goes on from beyond any that an older process, which is at this one, will reach.
    pub(crate) fn follow_epoch(&self, epoch: u64) {
        self.epoch.store(epoch.min(u64::MAX / 2) + (1 << 32), Relaxed);
    }

    pub(super) fn end_epoch(&self) {
        self.epoch.fetch_add(1, Relaxed);
    }
}

/// Bytes that count against the node until this is dropped.
#[derive(Debug)]
pub(super) struct Charge {
    pub(super) allowance: Arc<Allowance>,
    bytes: usize,
}

impl Charge {
    pub(super) fn new(allowance: &Arc<Allowance>, bytes: usize) -> Self {
        let mut charge = Self { allowance: allowance.clone(), bytes: 0 };
        charge.set(bytes);
        charge
    }

    #[inline]
    pub(super) fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.allowance.used_bytes.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
            self.bytes = bytes;
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
