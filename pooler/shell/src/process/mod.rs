//! The running process: a thread for each worker, one for reloads, and the main thread for signals, the
//! node's timers and the listeners that belong to no worker.

mod daemon;
mod dealer;
mod reload;
mod signals;
mod start;
mod systemd;

use std::sync::Arc;
use std::time::SystemTime;
use std::{io, thread};

use dealer::Dealer;
use pgshoal_core::config::{Config, Process};
use pgshoal_core::{Node, NodeRequest, Worker};
use reload::Reloader;
use signals::Signals;
pub(crate) use start::{Manner, start};
use systemd::Systemd;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;

use crate::event_loop::EventLoop;
use crate::jobs::Jobs;
use crate::logging::Log;
use crate::metrics;
use crate::os::{DetachedStream, Listeners, Os, Pidfile, Sockets, SystemClock, TcpOptions};
use crate::outside::Machine;
use crate::source::Source;
use crate::switchboard::{Mailbox, Switchboard};
use crate::tls::Tls;
use crate::watcher::Stamps;

/// All that was read and checked before the process had a log.
struct Plan {
    source: Source,
    config: Config,
    workers: u16,
    machine: Machine,
    tls: Tls,
    tcp: TcpOptions,
    /// What `config` and `tls` were read from.
    files: [Stamps; 2],
    systemd: Systemd,
    inherited: Vec<std::os::fd::OwnedFd>,
}

/// What the threads share.
struct Parts {
    workers: u16,
    clock: SystemClock,
    switchboard: Arc<Switchboard<DetachedStream>>,
    sockets: Arc<Sockets>,
    machine: Arc<Machine>,
    tls: Tls,
    log: Log,
    systemd: Systemd,
}

/// The exit does not wait for the other threads, which share what this cleans up.
struct Cleanup(Arc<Parts>);

impl Drop for Cleanup {
    fn drop(&mut self) {
        self.0.sockets.listeners.remove_file();
        self.0.machine.end_commands();
    }
}

/// Returns when the process is to exit.
fn run(plan: Plan, log: Log, on_ready: impl FnOnce() -> io::Result<()>) -> Result<(), String> {
    let Plan { source, mut config, workers, machine, tls, tcp, files, systemd, inherited } = plan;
    let starting = |error: io::Error| format!("cannot start: {error}");
    let runtime = new_runtime().map_err(starting)?;
    let _inside = runtime.enter();
    let signals = Signals::install().map_err(starting)?;
    let _pidfile = (!config.pidfile.is_empty()).then(|| Pidfile::create(&config.pidfile)).transpose()?;
    let listeners = match inherited.is_empty() {
        true => Listeners::bind(&config, tcp, workers.into())?,
        false => Listeners::inherit(inherited, &config, tcp)?,
    };
    let sockets = Arc::new(Sockets::new(listeners, tcp, &config));
    let metrics = metrics::Listener::bind(&config)?;

    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(|error| format!("cannot get random bytes: {error}"))?;
    let (clock, origin) = (SystemClock::start(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    config.process = Process { uid: Some(rustix::process::geteuid().as_raw()), origin };
    let (node, cores) = Node::new(config, workers, seed);
    let (switchboard, mailboxes) = Switchboard::new(node, workers.into());
    let (switchboard, machine) = (Arc::new(switchboard), Arc::new(machine));
    let requests = switchboard.requests();
    let parts = Arc::new(Parts { workers, clock, switchboard, sockets, machine, tls, log, systemd });
    let cleanup = Cleanup(parts.clone());

    let reloader = Reloader::start(parts.clone(), source, files).map_err(starting)?;
    let mut running = parts.start_workers(cores, mailboxes).map_err(starting)?;
    let dealer = Dealer::start(&parts).map_err(starting)?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), workers, "pgshoal is ready");
    on_ready().map_err(starting)?;
    parts.systemd.tell_ready();

    runtime.block_on(async {
        tokio::select! {
            () = parts.switchboard.keep_time(&parts.clock) => {}
            () = parts.obey_node(requests, reloader, dealer) => {}
            () = parts.feed_watchdog() => {}
            () = parts.serve_metrics(metrics) => {}
            () = signals.obey(&parts) => {}
            _ = running.recv() => {}
        }
    });
    parts.systemd.tell_stopping();
    drop(cleanup);
    tracing::info!("pgshoal has stopped");
    Ok(())
}

fn new_runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

impl Parts {
    /// Nothing is ever sent on the channel: it closes when the last worker has finished.
    fn start_workers(
        &self,
        cores: Vec<Worker>,
        mailboxes: Vec<Mailbox<DetachedStream>>,
    ) -> io::Result<mpsc::Receiver<()>> {
        let jobs = Jobs::new(self.machine.clone(), self.switchboard.clone(), self.clock, self.workers);
        let (running, all_finished) = mpsc::channel(1);
        for (index, (core, mailbox)) in cores.into_iter().zip(mailboxes).enumerate() {
            let runtime = new_runtime()?;
            let inside = runtime.enter();
            let listeners = self.sockets.listeners.of_worker(index)?.into_iter();
            let os = Os {
                clock: self.clock,
                listeners: listeners.map(tokio::net::TcpListener::from_std).collect::<io::Result<_>>()?,
                sockets: self.sockets.clone(),
                switchboard: self.switchboard.clone(),
                jobs: jobs.clone(),
                mailbox,
                tls: self.tls.clone(),
            };
            drop(inside);
            let running = running.clone();
            thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
                runtime.block_on(async { EventLoop::new(core, os).run().await });
                drop(running);
            })?;
        }
        Ok(all_finished)
    }

    /// Returns when the process is to exit at once.
    async fn obey_node(
        &self,
        mut requests: mpsc::UnboundedReceiver<NodeRequest>,
        reloader: Reloader,
        dealer: Dealer,
    ) {
        while let Some(request) = requests.recv().await {
            match request {
                NodeRequest::Reconfigure(ticket, change) => reloader.order(ticket, change),
                NodeRequest::ShuttingDown => {
                    self.sockets.listeners.begin_drain();
                    dealer.close_tcp();
                    self.systemd.tell_stopping();
                }
                NodeRequest::Exit => return,
                NodeRequest::Handover(_) => {}
                NodeRequest::Census(..) => unreachable!("the switchboard takes these"),
            }
        }
    }

    /// It never returns.
    async fn serve_metrics(&self, listener: Option<metrics::Listener>) {
        let Some(listener) = listener else { return std::future::pending().await };
        listener.serve(self.switchboard.clone(), self.clock).await;
    }

    /// It never returns. A census takes the node's lock and an answer from every worker.
    async fn feed_watchdog(&self) {
        let Some(interval) = self.systemd.watchdog_interval() else { return std::future::pending().await };
        loop {
            match self.switchboard.census(&self.clock).await {
                Some(_) => self.systemd.feed_watchdog(),
                // Workers finish one by one.
                None if self.switchboard.with_node(|node| node.is_shutting_down()) => {}
                None => tracing::warn!("a worker does not answer, so systemd's watchdog is not fed"),
            }
            tokio::time::sleep(interval).await;
        }
    }
}
