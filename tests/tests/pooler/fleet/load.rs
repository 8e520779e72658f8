//! Clients that keep a fleet busy, and a watch on how many backends they get.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use pgshoal_tests::{Address, Client, request, wait_until};

use super::{Fleet, app};

/// After which a client connects anew, so that a balancer spreads the load again.
const TRANSACTIONS_EACH: usize = 10;

/// Threads that repeat a step until they are finished or dropped.
#[derive(Default)]
struct Crew {
    is_over: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Crew {
    fn repeat(&mut self, mut step: impl FnMut() + Send + 'static) {
        let is_over = self.is_over.clone();
        self.threads.push(thread::spawn(move || {
            while !is_over.load(SeqCst) {
                step();
            }
        }));
    }

    fn finish(mut self) {
        self.is_over.store(true, SeqCst);
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.is_over.store(true, SeqCst);
    }
}

/// Transactions that wait 20 ms. A client may lose its connection, as when its node is killed, but gets no error.
pub(super) struct Load {
    crew: Crew,
    done: Arc<AtomicUsize>,
}

impl Load {
    pub(super) fn on(address: &Address, clients: usize) -> Self {
        let mut load = Self { crew: Crew::default(), done: Arc::default() };
        for _ in 0..clients {
            let (address, done, mut session) = (address.clone(), load.done.clone(), None);
            load.crew.repeat(move || {
                let (mut client, count) = session.take().unwrap_or_else(|| (Client::open(&address), 0));
                let bytes =
                    if count == 0 { app().startup_packet() } else { request::query("select pg_sleep(0.02)") };
                if client.socket().write_all(&bytes).is_ok() {
                    let reply = client.read_reply();
                    assert_eq!(reply.error(), None);
                    done.fetch_add(reply.rows().len(), SeqCst);
                    session = (reply.status().is_some() && count < TRANSACTIONS_EACH)
                        .then_some((client, count + 1));
                }
            });
        }
        load
    }

    #[track_caller]
    pub(super) fn wait_for_transactions(&self, more: usize) {
        let goal = self.done.load(SeqCst) + more;
        wait_until(&format!("{more} more transactions"), || self.done.load(SeqCst) >= goal);
    }

    pub(super) fn finish(self) {
        self.crew.finish();
    }
}

/// Samples `pg_stat_activity`. PostgreSQL holds the role to the limit too, which catches an excess between samples.
pub(super) struct Watch {
    crew: Crew,
    peak: Arc<AtomicUsize>,
    limit: usize,
}

impl Watch {
    pub(super) fn start(fleet: &mut Fleet, limit: usize) -> Self {
        fleet.observer.run(&format!("alter role app connection limit {limit}"));
        let mut watch = Self { crew: Crew::default(), peak: Arc::default(), limit };
        let (mut observer, peak, mut before) =
            (fleet.postgres.connect(), watch.peak.clone(), BTreeSet::new());
        watch.crew.repeat(move || {
            // One sample is not of one moment. Backends that are in two were all alive between them.
            let sample = observer.run("select pid from pg_stat_activity where usename = 'app'").rows();
            let now: BTreeSet<_> = sample.into_iter().collect();
            peak.fetch_max(now.intersection(&before).count(), SeqCst);
            before = now;
            thread::sleep(Duration::from_millis(5));
        });
        watch
    }

    /// Until it has seen the limit used in full, which shows that it sees the backends.
    #[track_caller]
    pub(super) fn wait_until_full(&self) {
        wait_until("the limit is reached", || self.peak.load(SeqCst) >= self.limit);
    }

    #[track_caller]
    pub(super) fn assert_held(self, fleet: &mut Fleet) {
        self.crew.finish();
        assert!(self.peak.load(SeqCst) <= self.limit, "{:?} backends", self.peak);
        assert!(!fleet.postgres.process().log().contains("too many connections"));
    }
}

/// Clients that are in a transaction, or wait for a server to begin one.
pub(super) fn hold(address: &Address, count: usize) -> Vec<Client> {
    let mut clients: Vec<_> = (0..count).map(|_| app().connect(address)).collect();
    clients.iter_mut().for_each(|client| client.send(&request::query("begin")));
    clients
}
