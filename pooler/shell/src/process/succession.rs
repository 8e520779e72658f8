//! Being in charge, which passes from one process to the next: the listeners, the pidfile and systemd's attention.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pgshoal_core::config::SslMode;
use pgshoal_core::{Estate, Handover, Offer, SocketName};
use tokio::task::JoinHandle;

use super::Parts;
use crate::handover::{Facts, Links, Predecessor};
use crate::metrics::Scrapes;
use crate::os::{Pidfile, raise_descriptor_limit};
use crate::platform::Clock;

/// If a process that systemd takes for the main one dies, systemd kills the others. So a successor claims that
/// place only when its predecessor is done, or it has lived this long.
const PROBATION: Duration = Duration::from_secs(1);
/// For the answer to a request on `metrics_addr`, which takes a worker.
const SCRAPE_PATIENCE: Duration = Duration::from_millis(500);
/// For the runtimes, the log, files being read and the like.
const SPARE_DESCRIPTORS: u64 = 32;
const SPARE_DESCRIPTORS_PER_WORKER: u64 = 4;

pub(super) type OnReady = Box<dyn FnOnce() -> io::Result<()> + Send>;

pub(super) struct Succession {
    parts: Arc<Parts>,
    pub(super) links: Links,
    pidfile: Option<Pidfile>,
    scrapes: Scrapes,
    debut: Arc<Debut>,
    /// It will tell the node that nothing more is accepted.
    last_scrapes: Option<JoinHandle<()>>,
}

/// Tells whoever started the process that it is ready, once.
struct Debut(Mutex<Option<(Arc<Parts>, OnReady)>>);

impl Debut {
    fn make(&self) -> io::Result<()> {
        let Some((parts, on_ready)) = self.0.lock().expect("a panic ends the process").take() else {
            return Ok(());
        };
        parts.systemd.tell_ready();
        on_ready()
    }

    fn make_or_warn(&self) {
        self.make().unwrap_or_else(|error| tracing::warn!("cannot release the starter: {error}"));
    }
}

impl Succession {
    pub(super) fn new(
        parts: Arc<Parts>,
        pidfile: Option<Pidfile>,
        scrapes: Scrapes,
        on_ready: OnReady,
    ) -> Self {
        let links = Links::new(parts.switchboard.clone(), parts.clock, parts.parking.clone());
        let debut = Arc::new(Debut(Mutex::new(Some((parts.clone(), on_ready)))));
        Self { parts, links, pidfile, scrapes, debut, last_scrapes: None }
    }

    pub(super) fn begin(&mut self) -> io::Result<()> {
        self.take_charge();
        self.log_readiness();
        self.debut.make()
    }

    pub(super) fn begin_after(&mut self, predecessor: Predecessor, estate: Box<Estate>) {
        let Parts { switchboard, clock, parking, sockets, .. } = &*self.parts;
        let (debut, sockets) = (self.debut.clone(), sockets.clone());
        // The old process does not exit before it has seen the link end.
        let link = predecessor.join(&mut self.links, parking, move || {
            sockets.listeners.close_retired();
            debut.make_or_warn();
        });
        switchboard.with_node(|node| node.take_over(clock.now(), link, estate));
        self.take_charge();
        self.log_readiness();
        let debut = self.debut.clone();
        tokio::spawn(async move {
            tokio::time::sleep(PROBATION).await;
            debut.make_or_warn();
        });
    }

    fn log_readiness(&self) {
        tracing::info!(version = env!("CARGO_PKG_VERSION"), workers = self.parts.workers, "pgshoal is ready");
    }

    fn take_charge(&mut self) {
        let config = self.parts.switchboard.with_node(|node| node.config().clone());
        self.parts.sockets.listeners.take_charge(&config);
        if let Some(Err(problem)) = self.pidfile.as_ref().map(Pidfile::write) {
            tracing::warn!("{problem}");
        }
    }

    pub(super) fn obey(&mut self, order: Handover) {
        match order {
            Handover::Asked { link, .. } => self.offer(link),
            Handover::Send(link, frame) => self.links.send(link, frame),
            Handover::Close(name) => self.links.close(name),
            Handover::StopAccepting { .. } => self.stand_by(),
            Handover::ResumeAccepting => {
                self.last_scrapes.take().iter().for_each(JoinHandle::abort);
                self.take_charge();
                self.parts.systemd.set_muted(false);
                self.parts.systemd.tell_ready();
            }
            Handover::CloseListeners => self.parts.sockets.listeners.close(),
        }
    }

    fn offer(&mut self, link: SocketName) {
        // It would otherwise claim to be the main process after its successor has.
        self.debut.make_or_warn();
        let Parts { switchboard, clock, parking, sockets, .. } = &*self.parts;
        let copies = sockets.listeners.copies();
        let copies = copies.inspect_err(|error| tracing::warn!("cannot offer the listeners: {error}"));
        let Some(copies) = copies.ok().filter(|_| self.links.open(link)) else {
            self.links.close(link);
            return switchboard.with_node(|node| node.handle_link_closed(clock.now(), link, Vec::new()));
        };
        let facts = self.facts(copies.len());
        let listeners =
            copies.into_iter().map(|(kind, socket)| (facts.label(kind), parking.put(socket))).collect();
        let offer = Offer { pid: std::process::id(), clock_origin: clock.origin(), listeners };
        switchboard.with_node(|node| node.offer(clock.now(), link, offer));
    }

    /// A connection that finds no descriptor in the middle of a hand-over would be lost.
    fn facts(&self, listeners: usize) -> Facts {
        let Parts { switchboard, workers, systemd, parking, .. } = &*self.parts;
        let (connections, secure) = switchboard.with_node(|node| {
            let config = node.config();
            let clients = if config.client_tls_sslmode == SslMode::Disable { 0 } else { node.clients() };
            let servers = if config.server_tls_sslmode == SslMode::Disable { 0 } else { node.permits() };
            ((node.clients() + node.permits()) as u64, (clients + servers) as u64)
        });
        let spare = SPARE_DESCRIPTORS + SPARE_DESCRIPTORS_PER_WORKER * u64::from(*workers);
        let descriptors = connections + 2 * listeners as u64 + spare;
        // Each relay has a socket pair, of which one end may have to wait for the link.
        let needed_here = descriptors + 2 * (secure + parking.relays() as u64);
        let limit = raise_descriptor_limit().filter(|_| secure > 0).unwrap_or(u64::MAX);
        let descriptors_lacking = needed_here.saturating_sub(limit);
        Facts {
            is_service: systemd.is_there(),
            watchdog_timeout: systemd.watchdog_timeout(),
            descriptors,
            descriptors_lacking,
        }
    }

    /// A worker that is in the middle of an accept finishes it before it reads any later mail.
    fn stand_by(&mut self) {
        self.parts.sockets.listeners.stand_by();
        self.parts.systemd.set_muted(true);
        let (switchboard, clock, scrapes) =
            (self.parts.switchboard.clone(), self.parts.clock, self.scrapes.clone());
        self.last_scrapes = Some(tokio::spawn(async move {
            drop(tokio::time::timeout(SCRAPE_PATIENCE, scrapes.outlast()).await);
            switchboard.with_node(|node| node.handle_accepting_stopped(clock.now()));
        }));
    }
}
