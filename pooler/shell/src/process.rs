//! The running process: a thread for each worker, and the main thread for signals and the Unix socket.

use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::thread;

use pgshoal_core::config::{Access, Config};
use pgshoal_core::{Node, Peer, Shutdown, Worker, WorkerId};
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

use crate::event_loop::{ACCEPT_PAUSE, EventLoop};
use crate::jobs::Jobs;
use crate::os::{DetachedStream, Listeners, Os, Pidfile, Reserve, Stream, SystemClock, UnixDoor};
use crate::outside::Machine;
use crate::platform::{Letter, Parcel, Transport};
use crate::switchboard::Switchboard;
use crate::watcher::{AccessFiles, Stamps, Watcher, load_tls};

/// Returns when the process is to exit. `files` are those that `config` was read from.
pub(crate) fn run(config: Config, files: Stamps) -> Result<(), String> {
    let starting = |error: io::Error| format!("cannot start: {error}");
    let workers = match config.workers {
        0 => {
            thread::available_parallelism().map_or(1, |cores| u16::try_from(cores.get()).unwrap_or(u16::MAX))
        }
        workers => workers,
    };
    let machine = Arc::new(Machine::new(&config)?);
    let (tls, certificates) = load_tls(&config)?;
    let reserve = Reserve::set_aside(&config, workers);
    let runtime = new_runtime().map_err(starting)?;
    let _inside = runtime.enter();
    let mut signals = Signals::install().map_err(starting)?;
    let _pidfile = (!config.pidfile.is_empty()).then(|| Pidfile::create(&config.pidfile)).transpose()?;
    let Listeners { tcp, unix } = Listeners::bind(&config, workers.into())?;

    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(|error| format!("cannot get random bytes: {error}"))?;
    let settings = config.clone().with_access(Access::default());
    let (node, cores) = Node::new(config, workers, seed);
    let (switchboard, mailboxes) = Switchboard::new(node, workers.into());
    let (switchboard, clock) = (Arc::new(switchboard), SystemClock::start());
    let jobs = Jobs::new(machine.clone(), switchboard.clone(), clock, workers);
    let access =
        AccessFiles { config: settings, machine: machine.clone(), switchboard: switchboard.clone(), clock };
    signals.watchers.push(Watcher::start(access, files).map_err(starting)?);
    signals.watchers.push(Watcher::start(tls.clone(), certificates).map_err(starting)?);
    // Nothing is ever sent: the channel closes when the last worker has finished.
    let (running, mut all_finished) = mpsc::channel::<()>(1);
    for (index, ((core, listeners), mailbox)) in cores.into_iter().zip(tcp).zip(mailboxes).enumerate() {
        let os = Os {
            clock,
            listeners: Vec::new(),
            reserve,
            switchboard: switchboard.clone(),
            jobs: jobs.clone(),
            mailbox,
            tls: tls.clone(),
        };
        spawn_worker(index, core, os, listeners, running.clone()).map_err(starting)?;
    }
    drop(running);
    let dealer = unix
        .map(|(door, listener)| Dealer::new(door, listener, reserve, workers))
        .transpose()
        .map_err(starting)?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), workers, "pgshoal is ready");

    runtime.block_on(async {
        tokio::select! {
            () = switchboard.keep_time(&clock) => {}
            () = obey_signals(signals, dealer, &switchboard, clock) => {}
            _ = all_finished.recv() => {}
        }
    });
    machine.end_commands();
    tracing::info!("pgshoal has stopped");
    Ok(())
}

fn new_runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

fn spawn_worker(
    index: usize,
    core: Worker,
    mut os: Os,
    listeners: Vec<std::net::TcpListener>,
    running: mpsc::Sender<()>,
) -> io::Result<()> {
    let runtime = new_runtime()?;
    let inside = runtime.enter();
    os.listeners = listeners.into_iter().map(tokio::net::TcpListener::from_std).collect::<io::Result<_>>()?;
    drop(inside);
    thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
        runtime.block_on(async { EventLoop::new(core, os).run().await });
        drop(running);
    })?;
    Ok(())
}

/// Returns when the process is to exit at once.
async fn obey_signals(
    mut signals: Signals,
    mut dealer: Option<Dealer>,
    switchboard: &Switchboard<DetachedStream>,
    clock: SystemClock,
) {
    let dealing = async {
        loop {
            let letter = match &mut dealer {
                Some(dealer) => dealer.deal().await,
                None => std::future::pending().await,
            };
            switchboard.deliver(&clock, letter);
        }
    };
    let mode = tokio::select! {
        mode = signals.next_shutdown() => mode,
        never = dealing => never,
    };
    drop(dealer);
    match mode {
        Some(Shutdown::WaitForClients) => {
            tracing::info!("got SIGTERM: shutting down when all clients have left")
        }
        Some(Shutdown::WaitForServers) => {
            tracing::info!("got SIGINT: shutting down when all servers are released")
        }
        None => return tracing::info!("got SIGQUIT: shutting down now"),
    }
    switchboard.command(&clock, pgshoal_core::Command::Shutdown(mode));
    signals.next_shutdown().await;
    tracing::info!("got a second signal: shutting down now");
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    quit: Signal,
    hang_up: Signal,
    watchers: Vec<Watcher>,
    /// PgBouncer pauses and resumes on these. Left alone, each would kill the process.
    unsupported: [Signal; 2],
}

impl Signals {
    fn install() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            quit: signal(SignalKind::quit())?,
            hang_up: signal(SignalKind::hangup())?,
            watchers: Vec::new(),
            unsupported: [signal(SignalKind::user_defined1())?, signal(SignalKind::user_defined2())?],
        })
    }

    /// `None` means at once.
    async fn next_shutdown(&mut self) -> Option<Shutdown> {
        let [pause, resume] = &mut self.unsupported;
        loop {
            tokio::select! {
                _ = self.terminate.recv() => return Some(Shutdown::WaitForClients),
                _ = self.interrupt.recv() => return Some(Shutdown::WaitForServers),
                _ = self.quit.recv() => return None,
                _ = self.hang_up.recv() => {
                    tracing::warn!("got SIGHUP: checking access and certificate files; settings are not reloaded");
                    self.watchers.iter().for_each(Watcher::check_now);
                }
                _ = pause.recv() => tracing::warn!("got SIGUSR1: pausing is not supported"),
                _ = resume.recv() => tracing::warn!("got SIGUSR2: pausing is not supported"),
            }
        }
    }
}

/// A Unix socket cannot be shared through `SO_REUSEPORT`, so its clients are dealt to the workers in turn.
struct Dealer {
    // Declared first, so that the file is gone before a successor can find it dead and replace it.
    _door: UnixDoor,
    listener: tokio::net::UnixListener,
    reserve: Reserve,
    workers: u16,
    next: u16,
}

impl Dealer {
    fn new(door: UnixDoor, listener: UnixListener, reserve: Reserve, workers: u16) -> io::Result<Self> {
        Ok(Self {
            _door: door,
            listener: tokio::net::UnixListener::from_std(listener)?,
            reserve,
            workers,
            next: 0,
        })
    }

    async fn deal(&mut self) -> Letter<DetachedStream> {
        loop {
            match self.accept().await {
                Ok(None) => {}
                Ok(Some(client)) => {
                    self.next = (self.next + 1) % self.workers;
                    return Letter::ToWorker(WorkerId(self.next), client);
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    async fn accept(&self) -> io::Result<Option<Parcel<DetachedStream>>> {
        let Some(stream) = self.reserve.admit(self.listener.accept().await?.0) else { return Ok(None) };
        let peer = Peer::Unix { uid: stream.peer_cred().ok().map(|peer| peer.uid()) };
        Ok(Some(Parcel::Client(Stream::Unix(stream).detach()?, peer)))
    }
}
