//! The I/O around pgshoal's cores: sockets, threads, signals, files and the clock.
//!
//! The library exists for the `pgshoal` binary and its simulator. Its items are hidden from the documentation
//! because they are no interface for other programs.

#![doc(hidden)]

mod cli;
mod event_loop;
mod jobs;
mod logging;
mod os;
mod outside;
mod platform;
mod process;
mod switchboard;
mod tls;
mod watcher;

pub use cli::{main, read_file};
pub use event_loop::EventLoop;
pub use platform::{Clock, Connect, Handshake, Letter, Parcel, Platform, Transport};
pub use switchboard::{Mailbox, Switchboard};

/// The loom tests compile our synchronisation against their own version of this module.
mod sync {
    pub(crate) use std::sync::atomic::{AtomicBool, Ordering};
    pub(crate) use std::sync::{Mutex, MutexGuard};

    pub(crate) use tokio::sync::Notify;
}
