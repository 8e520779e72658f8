//! Lets requests share a census. Each gets one that began after it came, so no answer is stale.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep_until};

/// From the end of one census to the start of the next, however many ask.
pub(super) const PAUSE: Duration = Duration::from_millis(100);

/// The node, or a test's stand-in with a worker that hangs.
pub(super) trait Source {
    type Census;

    fn is_shutting_down(&self) -> bool;
    /// `None` if a worker did not answer.
    async fn census(&self) -> Option<Self::Census>;
    fn render(&self, census: &Self::Census) -> String;
}

pub(super) struct Survey<S: Source> {
    pub(super) source: S,
    /// Held during a census. Whoever asks meanwhile waits for the lock, in order.
    latest: Mutex<Latest<S::Census>>,
}

struct Latest<C> {
    began: Option<Instant>,
    next: Instant,
    census: Option<C>,
    /// Made only for a scrape, and not for a probe.
    page: Option<Arc<str>>,
}

impl<S: Source> Survey<S> {
    pub(super) fn new(source: S) -> Self {
        Self {
            source,
            latest: Mutex::new(Latest { began: None, next: Instant::now(), census: None, page: None }),
        }
    }

    pub(super) async fn is_healthy(&self) -> bool {
        self.refresh().await.census.is_some()
    }

    pub(super) async fn page(&self) -> Option<Arc<str>> {
        let mut latest = self.refresh().await;
        if latest.page.is_none() {
            latest.page = Some(self.source.render(latest.census.as_ref()?).into());
            latest.next = Instant::now() + PAUSE;
        }
        latest.page.clone()
    }

    async fn refresh(&self) -> MutexGuard<'_, Latest<S::Census>> {
        let asked = Instant::now();
        let mut latest = self.latest.lock().await;
        if latest.began.is_none_or(|began| began <= asked) {
            sleep_until(latest.next).await;
            let began = Instant::now();
            // The pause must hold even if this request is dropped during the census.
            latest.next = began + PAUSE;
            let census = self.source.census().await;
            *latest = Latest { began: Some(began), next: Instant::now() + PAUSE, census, page: None };
        }
        latest
    }
}
