//! Turns a panic inside a run into a finding, without noise on stderr.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    /// While a run is being watched: its first panic.
    static WATCHED: RefCell<Option<Option<String>>> = const { RefCell::new(None) };
}

/// Returns the message of the first panic in `run`, if there was one.
pub(crate) fn catch(run: impl FnOnce()) -> Option<String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            WATCHED.with_borrow_mut(|watched| match watched {
                Some(first) => drop(first.get_or_insert_with(|| info.to_string().replace('\n', " "))),
                None => usual(info),
            });
        }));
    });
    WATCHED.set(Some(None));
    // The hook has the message, also where a runtime catches the panic and raises another.
    drop(panic::catch_unwind(AssertUnwindSafe(run)));
    WATCHED.take().flatten()
}
