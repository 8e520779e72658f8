//! The new process's side, until the old one has granted it its place. Up to then it can leave with no harm done.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use pgshoal_core::config::Config;
use pgshoal_core::{Claim, ClaimStep, Estate, SocketName};
use tokio::net::UnixStream;

use super::link::Link;
use super::{Facts, Links, Parking};
use crate::os::{Kind, SystemClock, raise_descriptor_limit, system};

/// For each answer of the old process.
const PATIENCE: Duration = Duration::from_secs(10);
const BACKLOG_PAUSE: Duration = Duration::from_millis(10);

/// Where `--reboot` looks for the running process.
#[derive(Clone)]
pub(crate) struct Whereabouts {
    /// In place of the socket that the configuration names.
    pub(crate) socket: Option<String>,
    /// If not, a process that finds nobody starts as if it had not been asked to look.
    pub(crate) must_be_there: bool,
}

/// A process that has made its offer.
pub(crate) struct Predecessor {
    pub(crate) pid: u32,
    pub(crate) clock: SystemClock,
    pub(crate) facts: Facts,
    pub(crate) listeners: Vec<(Kind, OwnedFd)>,
    conversation: Conversation,
}

struct Conversation {
    socket: String,
    link: Link,
    claim: Claim,
}

impl Whereabouts {
    pub(crate) fn socket(&self, config: &Config) -> Result<String, String> {
        if !system::PASSES_SOCKETS {
            return Err("--reboot needs Linux".into());
        }
        let lack = "--reboot finds the running process by its Unix socket, and unix_socket_dir is empty";
        self.socket.clone().or_else(|| config.unix_socket_path()).ok_or_else(|| lack.into())
    }
}

impl Predecessor {
    pub(crate) async fn find(
        at: &Whereabouts,
        config: &Config,
        parking: &Parking,
    ) -> Result<Option<Self>, String> {
        let socket = at.socket(config)?;
        let link = match patiently(connect(&socket)).await {
            Ok(stream) => Link(stream),
            Err(error) if is_nobody(&error) && !at.must_be_there => {
                tracing::info!("no process listens on {socket}, so there is nothing to take over");
                return Ok(None);
            }
            Err(error) => return Err(failure(&socket, error)),
        };
        let conversation =
            Conversation { socket: socket.clone(), link, claim: Claim::new(config, std::process::id()) };
        Self::ask(conversation, parking).await.map(Some).map_err(|problem| failure(&socket, problem))
    }

    async fn ask(mut conversation: Conversation, parking: &Parking) -> Result<Self, String> {
        check_owner(&conversation.link.0)?;
        let request = conversation.claim.request();
        let ClaimStep::Offered(offer) = conversation.say(&request, parking).await? else {
            return Err("it made no offer".into());
        };
        let (mut listeners, mut facts) = (Vec::new(), Facts::default());
        for (label, name) in offer.listeners {
            let (kind, told) = Facts::read(&label)?;
            listeners.push((kind, parking.take(name).ok_or("a listener did not arrive")?));
            facts = told;
        }
        check_descriptors(offer.pid, facts)?;
        let clock = SystemClock::with_origin(offer.clock_origin).ok_or("it is on another clock")?;
        Ok(Self { pid: offer.pid, clock, facts, listeners, conversation })
    }

    /// After this there is no way back.
    pub(crate) async fn relieve(&mut self, parking: &Parking) -> Result<Box<Estate>, String> {
        let ready = self.conversation.claim.ready();
        match self.conversation.say(&ready.bytes, parking).await {
            Ok(ClaimStep::Granted(estate)) => Ok(estate),
            Ok(_) => Err(failure(&self.conversation.socket, "it made a second offer")),
            Err(problem) => Err(failure(&self.conversation.socket, problem)),
        }
    }

    /// Returns the name of the link, which is read as soon as the caller yields.
    pub(crate) fn join(
        self,
        links: &mut Links,
        parking: &Parking,
        at_end: impl FnOnce() + Send + 'static,
    ) -> SocketName {
        let name = parking.new_name();
        links.add(name, self.conversation.link, at_end);
        name
    }
}

impl Conversation {
    async fn say(&mut self, bytes: &[u8], parking: &Parking) -> Result<ClaimStep, String> {
        // If it has closed, it has said why.
        drop(patiently(self.link.write(bytes)).await);
        loop {
            let received = patiently(self.link.receive()).await.map_err(|error| error.to_string())?;
            match self.claim.hear(parking.frame(received))? {
                ClaimStep::More => {}
                step => return Ok(step),
            }
        }
    }
}

fn failure(socket: &str, problem: impl std::fmt::Display) -> String {
    format!("cannot take over from the process on {socket}: {problem}")
}

async fn patiently<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let silence = || io::Error::new(io::ErrorKind::TimedOut, "it does not answer");
    tokio::time::timeout(PATIENCE, step).await.map_err(|_| silence())?
}

async fn connect(socket: &str) -> io::Result<UnixStream> {
    loop {
        match UnixStream::connect(system::unix_path(socket)?).await {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                tokio::time::sleep(BACKLOG_PAUSE).await
            }
            outcome => return outcome,
        }
    }
}

fn is_nobody(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
}

/// Whoever is on the other side names the users that its clients have proved to be. So root believes no other
/// user either. A socket that systemd made is root's.
fn check_owner(socket: &UnixStream) -> Result<(), String> {
    match socket.peer_cred().map_err(|error| error.to_string())?.uid() {
        uid if uid == 0 || uid == rustix::process::geteuid().as_raw() => Ok(()),
        uid => Err(format!("it belongs to another user, with uid {uid}; run as that user, or with --user")),
    }
}

fn check_descriptors(pid: u32, facts: Facts) -> Result<(), String> {
    let Facts { descriptors, descriptors_lacking, .. } = facts;
    if let Some(limit) = raise_descriptor_limit().filter(|&limit| limit < descriptors) {
        return Err(format!(
            "its connections need {descriptors} file descriptors, and the limit here is {limit}"
        ));
    }
    if descriptors_lacking > 0 {
        return Err(format!(
            "it may need {descriptors_lacking} more file descriptors to relay its TLS sessions; \
             raise its limit with `prlimit --pid {pid} --nofile=NUMBER`"
        ));
    }
    Ok(())
}
