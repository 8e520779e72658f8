//! The I/O around pgshoal's cores: sockets, threads, signals, files and the clock.
//!
//! The library exists for the `pgshoal` binary and its simulator. Its items are hidden from the documentation
//! because they are no interface for other programs.

#![doc(hidden)]

#[cfg(feature = "program")]
mod check;
#[cfg(feature = "program")]
mod cli;
mod event_loop;
mod files;
#[cfg(feature = "program")]
mod handover;
#[cfg(feature = "program")]
mod jobs;
#[cfg(feature = "program")]
mod logging;
#[cfg(feature = "program")]
mod metrics;
#[cfg(feature = "program")]
mod os;
#[cfg(feature = "program")]
mod outside;
mod platform;
#[cfg(feature = "program")]
mod process;
#[cfg(feature = "program")]
mod source;
mod switchboard;
#[cfg(feature = "program")]
mod tls;
#[cfg(feature = "program")]
mod watcher;

#[cfg(feature = "program")]
pub use cli::main;
pub use event_loop::EventLoop;
pub use files::read_file;
pub use platform::{Clock, Connect, Handshake, Letter, Parcel, Platform, Transport};
pub use switchboard::{Mailbox, Switchboard};

/// The loom tests compile our synchronisation against their own version of this module.
mod sync {
    pub(crate) use std::sync::atomic::{AtomicBool, Ordering};
    pub(crate) use std::sync::{Mutex, MutexGuard};

    pub(crate) use tokio::sync::Notify;
}
