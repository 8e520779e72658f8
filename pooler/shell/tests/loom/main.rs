//! The synchronisation that we wrote ourselves, under the interleavings of its threads.
//!
//! The production files are compiled here a second time, against the `sync` module below. A lost wake-up shows
//! as a deadlock, which loom reports.

#[path = "../../src/event_loop/ready.rs"]
mod ready;
mod ready_tests;
#[allow(dead_code, unreachable_pub, reason = "these are the library's exports")]
#[path = "../../src/switchboard.rs"]
mod switchboard;
mod switchboard_tests;

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

mod platform {
    pub(crate) use pgshoal::{Clock, Letter, Parcel};
}

mod sync {
    pub(crate) use loom::sync::atomic::{AtomicBool, Ordering};
    pub(crate) use loom::sync::{Mutex, MutexGuard};

    /// Tokio's own, with a step before each use at which loom can switch threads.
    pub(crate) struct Notify(tokio::sync::Notify, AtomicBool);

    impl Notify {
        pub(crate) fn new() -> Self {
            Self(tokio::sync::Notify::new(), AtomicBool::new(false))
        }

        fn after_a_step(&self) -> &tokio::sync::Notify {
            self.1.swap(true, Ordering::Relaxed);
            &self.0
        }

        pub(crate) fn notify_one(&self) {
            self.after_a_step().notify_one();
        }

        pub(crate) fn notified(&self) -> impl Future<Output = ()> {
            self.after_a_step().notified()
        }
    }
}

/// Cloning loom's own waker can switch threads, which must not happen under one of tokio's locks.
struct Unparker(loom::sync::Notify);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.notify();
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let (unparker, mut future) = (Arc::new(Unparker(loom::sync::Notify::new())), pin!(future));
    let waker = Waker::from(unparker.clone());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => unparker.0.wait(),
        }
    }
}
