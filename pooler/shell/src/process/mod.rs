//! The running process: a thread for each worker, one for reloads, and the main thread for signals, the
//! node's timers, the listeners that belong to no worker and the links to other processes.

mod daemon;
mod dealer;
mod reload;
mod signals;
mod start;
mod succession;
mod systemd;

use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{io, thread};

use pgshoal_core::config::{Config, Process};
use pgshoal_core::{Node, NodeRequest, Worker};
use reload::Reloader;
use signals::Signals;
pub(crate) use start::{Manner, start};
use succession::{OnReady, Succession};
use systemd::Systemd;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;

use crate::event_loop::EventLoop;
use crate::handover::{Parking, Predecessor, Whereabouts};
use crate::jobs::Jobs;
use crate::logging::Log;
use crate::metrics::Scrapes;
use crate::os::{
    DetachedStream, Kind, Listeners, Os, Pidfile, Porter, Sockets, SystemClock, TcpOptions, system,
};
use crate::outside::Machine;
use crate::platform::Clock;
use crate::source::Source;
use crate::switchboard::{Mailbox, Switchboard};
use crate::tls::Tls;
use crate::watcher::Stamps;

/// For the last frames to other processes, when the exit is to be at once.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(1);
/// Lets the other threads end, and free what they shared.
const TIDYING_DELAY: Duration = Duration::from_secs(1);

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
    whereabouts: Option<Whereabouts>,
}

/// What the threads share.
struct Parts {
    workers: u16,
    clock: SystemClock,
    switchboard: Arc<Switchboard<DetachedStream>>,
    sockets: Arc<Sockets>,
    parking: Arc<Parking>,
    machine: Arc<Machine>,
    jobs: Arc<Jobs>,
    tls: Tls,
    log: Log,
    systemd: Systemd,
}

/// The exit does not wait for the other threads, which share what this cleans up.
struct Cleanup(Arc<Parts>);

impl Drop for Cleanup {
    fn drop(&mut self) {
        self.0.sockets.listeners.close();
        self.0.jobs.end();
        self.0.machine.end_commands();
    }
}

#[derive(PartialEq, Eq)]
enum Ending {
    AtOnce,
    /// The workers have finished. They may have left relays behind.
    Drained,
}

/// Returns when the process is to exit.
fn run(plan: Plan, log: Log, on_ready: OnReady) -> Result<(), String> {
    let runtime = new_runtime().map_err(starting)?;
    let outcome = runtime.block_on(async {
        let mut signals = Signals::install().map_err(starting)?;
        let parking = Arc::new(Parking::default());
        if serve(plan, log.clone(), &parking, &mut signals, on_ready).await? == Ending::Drained {
            linger(&parking, &log, &mut signals).await;
        }
        Ok(())
    });
    outcome.inspect(|()| tracing::info!("pgshoal has stopped"))
}

fn starting(error: io::Error) -> String {
    format!("cannot start: {error}")
}

/// All that can fail comes before a predecessor is relieved.
async fn serve(
    mut plan: Plan,
    log: Log,
    parking: &Arc<Parking>,
    signals: &mut Signals,
    on_ready: OnReady,
) -> Result<Ending, String> {
    let mut predecessor = match &plan.whereabouts {
        Some(at) => Predecessor::find(at, &plan.config, parking).await?,
        None => None,
    };
    let (pidfile, listeners) = plan.take_place(predecessor.as_mut())?;
    let Plan { source, mut config, workers, machine, tls, tcp, files, systemd, .. } = plan;
    let sockets = Arc::new(Sockets::new(listeners, tcp, &config));

    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(|error| format!("cannot get random bytes: {error}"))?;
    let clock = predecessor.as_ref().map_or_else(SystemClock::start, |old| old.clock);
    let started = clock.now().since_origin();
    let origin = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(started);
    config.process = Process { uid: Some(rustix::process::geteuid().as_raw()), origin, started };
    let (node, cores) = Node::new(config, workers, seed);
    let (switchboard, mailboxes) = Switchboard::new(node, workers.into());
    let (switchboard, machine, parking) = (Arc::new(switchboard), Arc::new(machine), parking.clone());
    let requests = switchboard.requests();
    let jobs = Jobs::new(machine.clone(), switchboard.clone(), clock, workers);
    let parts =
        Arc::new(Parts { workers, clock, switchboard, sockets, parking, machine, jobs, tls, log, systemd });
    let cleanup = Cleanup(parts.clone());

    let reloader = Reloader::start(parts.clone(), source, files).map_err(starting)?;
    let running = parts.start_workers(cores, mailboxes).map_err(starting)?;
    dealer::start(&parts).map_err(starting)?;
    let doors = parts.sockets.listeners.doors(Porter::Metrics).map_err(starting)?;
    let scrapes = Scrapes::serve(doors, &parts.switchboard, clock);
    let mut succession = Succession::new(parts.clone(), pidfile, scrapes, on_ready);
    match predecessor {
        Some(mut predecessor) => {
            let estate = predecessor.relieve(&parts.parking).await?;
            succession.begin_after(predecessor, estate);
        }
        None => succession.begin().map_err(starting)?,
    }

    let ending = tokio::select! {
        () = parts.switchboard.keep_time(&parts.clock) => Ending::AtOnce,
        () = parts.feed_watchdog() => Ending::AtOnce,
        () = signals.obey(&parts) => Ending::AtOnce,
        ending = parts.obey_node(requests, running, reloader, &mut succession) => ending,
    };
    parts.systemd.tell_stopping();
    drop(cleanup);
    Ok(tokio::select! {
        () = succession.links.close_all() => ending,
        () = tokio::time::sleep(FAREWELL_PATIENCE), if ending == Ending::AtOnce => Ending::AtOnce,
        () = signals.outwait() => Ending::AtOnce,
    })
}

/// Only the workers' threads are left, and the TLS sessions that they relay for a successor.
async fn linger(parking: &Parking, log: &Log, signals: &mut Signals) {
    let tidy_up = async {
        tokio::time::sleep(TIDYING_DELAY).await;
        tracing::info!(connections = parking.relays(), "only relaying TLS from now on");
        log.leave_file();
        system::return_memory();
        std::future::pending().await
    };
    tokio::select! {
        () = parking.outlast_relays() => {}
        () = signals.outwait() => {}
        () = tidy_up => {}
    }
}

impl Plan {
    /// It changes nothing that a predecessor has.
    fn take_place(
        &mut self,
        predecessor: Option<&mut Predecessor>,
    ) -> Result<(Option<Pidfile>, Listeners), String> {
        let path = Some(&self.config.pidfile).filter(|path| !path.is_empty());
        let pidfile =
            path.map(|path| Pidfile::create(path, predecessor.as_ref().map(|old| old.pid))).transpose()?;
        let mut given: Vec<_> = self.inherited.drain(..).map(|socket| (Kind::Activated, socket)).collect();
        if let Some(predecessor) = predecessor {
            self.systemd.succeed(predecessor.facts)?;
            given.append(&mut predecessor.listeners);
        }
        Ok((pidfile, Listeners::new(&self.config, self.tcp, self.workers.into(), given)?))
    }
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
        let (running, all_finished) = mpsc::channel(1);
        for (index, (core, mailbox)) in cores.into_iter().zip(mailboxes).enumerate() {
            let runtime = new_runtime()?;
            let inside = runtime.enter();
            let os = Os {
                clock: self.clock,
                doors: self.sockets.listeners.doors(Porter::Worker(index))?,
                parking: self.parking.clone(),
                sockets: self.sockets.clone(),
                switchboard: self.switchboard.clone(),
                jobs: self.jobs.clone(),
                mailbox,
                tls: self.tls.clone(),
            };
            drop(inside);
            let (running, parking) = (running.clone(), self.parking.clone());
            thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
                runtime.block_on(async { EventLoop::new(core, os).run().await });
                drop(running);
                runtime.block_on(parking.outlast_relays());
            })?;
        }
        Ok(all_finished)
    }

    async fn obey_node(
        &self,
        mut requests: mpsc::UnboundedReceiver<NodeRequest>,
        mut running: mpsc::Receiver<()>,
        reloader: Reloader,
        succession: &mut Succession,
    ) -> Ending {
        loop {
            let request = tokio::select! {
                request = requests.recv() => request,
                // Under its lock, the node has sent all that it asked for when it let the workers go.
                _ = running.recv() => self.switchboard.with_node(|_| requests.try_recv().ok()),
            };
            match request {
                None => return Ending::Drained,
                Some(NodeRequest::Exit) => return Ending::AtOnce,
                Some(NodeRequest::Reconfigure(ticket, change)) => reloader.order(ticket, change),
                Some(NodeRequest::ShuttingDown) => {
                    self.sockets.listeners.begin_drain();
                    self.systemd.tell_stopping();
                }
                Some(NodeRequest::Handover(order)) => succession.obey(order),
                Some(NodeRequest::Census(..)) => unreachable!("the switchboard takes these"),
            }
        }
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
