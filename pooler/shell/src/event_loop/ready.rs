//! The list of things that have woken, which lets one future serve any number of sockets.
//!
//! Its lock is contended only by mail and name look-ups, which wake from other threads.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use crate::sync::{AtomicBool, Mutex, Ordering};

pub(crate) struct ReadyList<T>(Arc<Mutex<Shared<T>>>);

struct Shared<T> {
    woken: Vec<T>,
    sleeper: Option<Waker>,
}

/// The waker of one source. However often it rings before it is served, it is listed once.
pub(crate) struct Bell<T>(Arc<Clapper<T>>);

struct Clapper<T> {
    token: T,
    is_listed: AtomicBool,
    list: Arc<Mutex<Shared<T>>>,
}

impl<T: Copy + Send + Sync + 'static> ReadyList<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(Shared { woken: Vec::new(), sleeper: None })))
    }

    pub(crate) fn bell(&self, token: T) -> Bell<T> {
        Bell(Arc::new(Clapper { token, is_listed: AtomicBool::new(false), list: self.0.clone() }))
    }

    /// Swaps the empty `batch` for the tokens that have woken, once there are any.
    pub(crate) fn poll_take(&self, cx: &mut Context<'_>, batch: &mut Vec<T>) -> Poll<()> {
        let mut shared = self.0.lock().expect("a panic ends the process");
        if shared.woken.is_empty() {
            shared.sleeper = Some(cx.waker().clone());
            return Poll::Pending;
        }
        std::mem::swap(&mut shared.woken, batch);
        Poll::Ready(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().expect("a panic ends the process").woken.is_empty()
    }
}

impl<T: Copy + Send + Sync + 'static> Bell<T> {
    pub(crate) fn ring(&self) {
        self.0.wake_by_ref();
    }

    pub(crate) fn waker(&self) -> Waker {
        self.0.clone().into()
    }

    /// Call this before looking at the source: whatever happens to it afterwards rings again.
    pub(crate) fn answer(&self) {
        // A swap, to see all that was done before a ring that found the token listed.
        self.0.is_listed.swap(false, Ordering::AcqRel);
    }
}

impl<T: Copy> Wake for Clapper<T> {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.is_listed.swap(true, Ordering::AcqRel) {
            return;
        }
        let mut shared = self.list.lock().expect("a panic ends the process");
        shared.woken.push(self.token);
        let sleeper = shared.sleeper.take();
        drop(shared);
        if let Some(sleeper) = sleeper {
            sleeper.wake();
        }
    }
}
