//! The node's listening sockets. They are a set of their own, and whoever accepts on one has a door to it.

mod binding;
mod door;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};

pub(crate) use binding::listen_addresses;
pub(crate) use door::Door;
use door::{Passage, Sign};
use pgshoal_core::config::Config;
use socket2::Socket;

use super::TcpOptions;
use super::socket_file::SocketFile;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// For clients, and bound by a pgshoal.
    Own,
    /// For clients. Its address and its file are systemd's business.
    Activated,
    Metrics,
}

/// Who accepts on a listener.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Porter {
    /// The kernel spreads the clients over the listeners of an address.
    Worker(usize),
    Dealer,
    Metrics,
}

pub(crate) struct Listeners(Mutex<Set>);

struct Set {
    listeners: Vec<Listener>,
    options: TcpOptions,
    is_draining: bool,
}

struct Listener {
    /// Declared first, so that it is dropped before its socket.
    file: Option<SocketFile>,
    socket: Socket,
    kind: Kind,
    porter: Porter,
    is_tcp: bool,
    /// Another process has had it, and may have left its own settings on it.
    is_shared: bool,
    /// The predecessor had it, and this configuration does not.
    is_retired: bool,
    sign: Arc<Sign>,
}

impl Listener {
    fn takes_tcp_clients(&self) -> bool {
        self.is_tcp && self.kind != Kind::Metrics
    }

    fn take_charge(&mut self, config: &Config, options: TcpOptions) -> io::Result<()> {
        self.sign.show(Passage::Open);
        self.file.iter_mut().for_each(|file| file.is_ours = true);
        if !std::mem::take(&mut self.is_shared) || self.is_retired {
            return Ok(());
        }
        match self.kind {
            Kind::Own => self.socket.listen(binding::backlog(config))?,
            Kind::Activated if self.is_tcp => {
                return options.set_on_listener(&self.socket, &TcpOptions::default());
            }
            Kind::Activated | Kind::Metrics => return Ok(()),
        }
        match &self.file {
            Some(file) => file.set_access(config),
            None if self.is_tcp => options.set_on_shared_listener(&self.socket),
            None => Ok(()),
        }
    }
}

impl Listeners {
    /// Uses those of `given` that fit, which listen already, and binds the rest. Nobody accepts on any, and
    /// nothing is changed of those given, before [`Self::take_charge`].
    pub(crate) fn new(
        config: &Config,
        options: TcpOptions,
        workers: usize,
        given: Vec<(Kind, OwnedFd)>,
    ) -> Result<Self, String> {
        let listeners = binding::bind(config, options, workers, given)?;
        Ok(Self(Mutex::new(Set { listeners, options, is_draining: false })))
    }

    pub(crate) fn doors(&self, porter: Porter) -> io::Result<Vec<Door>> {
        let set = self.set();
        let listeners = set.listeners.iter().filter(|listener| listener.porter == porter);
        listeners.map(|listener| Door::new(&listener.socket, listener.sign.clone())).collect()
    }

    /// For a successor.
    pub(crate) fn copies(&self) -> io::Result<Vec<(Kind, OwnedFd)>> {
        let copy = |listener: &Listener| Ok((listener.kind, listener.socket.try_clone()?.into()));
        self.set().listeners.iter().map(copy).collect()
    }

    pub(crate) fn take_charge(&self, config: &Config) {
        let Set { listeners, options, .. } = &mut *self.set();
        for listener in listeners {
            if let Err(error) = listener.take_charge(config, *options) {
                tracing::warn!("cannot apply the settings to a listener: {error}");
            }
        }
    }

    /// A successor accepts on them now, and has their files. An accept that has begun still ends.
    pub(crate) fn stand_by(&self) {
        for listener in &mut self.set().listeners {
            listener.sign.show(Passage::Held);
            listener.is_shared = true;
            listener.file.iter_mut().for_each(|file| file.is_ours = false);
        }
    }

    pub(crate) fn tune(&self, options: TcpOptions) {
        let mut set = self.set();
        let former = std::mem::replace(&mut set.options, options);
        let mut ours =
            set.listeners.iter().filter(|listener| listener.takes_tcp_clients() && !listener.is_shared);
        if options != former
            && let Err(error) =
                ours.try_for_each(|listener| options.set_on_listener(&listener.socket, &former))
        {
            tracing::warn!("cannot apply the tcp_* settings to a listener: {error}");
        }
    }

    /// Makes way for a process that starts afresh. Unix sockets stay open, for admins and cancels.
    pub(crate) fn begin_drain(&self) {
        let mut set = self.set();
        if !std::mem::replace(&mut set.is_draining, true) {
            set.listeners.iter().flat_map(|listener| &listener.file).for_each(SocketFile::offer_to_successor);
        }
        Self::remove(set, Passage::Closed, Listener::takes_tcp_clients);
    }

    /// While the predecessor has them open, clients would wait on them for ever. So they are served until then.
    pub(crate) fn close_retired(&self) {
        let set = self.set();
        // If not, a successor has them, and will empty them.
        let is_in_charge = set.listeners.iter().all(|listener| !listener.is_shared);
        let passage = if is_in_charge { Passage::Emptying } else { Passage::Closed };
        Self::remove(set, passage, |listener| listener.is_retired);
    }

    /// Also for the exit, which does not wait for all who share the set.
    pub(crate) fn close(&self) {
        Self::remove(self.set(), Passage::Closed, |_| true);
    }

    /// A socket is closed once its door is.
    fn remove(mut set: MutexGuard<'_, Set>, passage: Passage, is_due: impl Fn(&Listener) -> bool) {
        let due = set.listeners.extract_if(.., |listener| is_due(listener));
        due.for_each(|listener| listener.sign.show(passage));
    }

    fn set(&self) -> MutexGuard<'_, Set> {
        self.0.lock().expect("a panic ends the process")
    }
}
