//! The sockets of one event loop, by the core's names for them.

use std::task::{Context, Waker};

use pgshoal_core::ConnId;

use super::Token;
use super::ready::{Bell, ReadyList};
use super::socket::Socket;
use crate::platform::{Connect, Handshake, Transport};

pub(super) enum Io<S> {
    Connecting(Connect<S>),
    Securing(Handshake<S>),
    Open(Socket<S>),
    /// Its socket did not arrive from another process.
    Lost,
}

/// A source of wake-ups, with its waker made once.
pub(super) struct Source {
    pub(super) bell: Bell<Token>,
    waker: Waker,
}

impl Source {
    pub(super) fn new(ready: &ReadyList<Token>, token: Token) -> Self {
        let bell = ready.bell(token);
        Self { waker: bell.waker(), bell }
    }

    #[inline]
    pub(super) fn context(&self) -> Context<'_> {
        Context::from_waker(&self.waker)
    }
}

/// A slot keeps its waker from one tenant to the next. A wake-up meant for the last one does no harm, even if the
/// slot has been dropped since.
pub(super) struct Slot<S> {
    pub(super) source: Source,
    pub(super) tenant: Option<(ConnId, Io<S>)>,
}

pub(super) struct Slots<S>(pub(super) Vec<Option<Box<Slot<S>>>>);

impl<S> Slots<S> {
    /// The new tenant is looked at in the next turn.
    pub(super) fn insert(&mut self, ready: &ReadyList<Token>, id: ConnId, io: Io<S>) {
        self.0.resize_with(self.0.len().max(id.index() + 1), || None);
        let slot = self.0[id.index()].get_or_insert_with(|| {
            Box::new(Slot { source: Source::new(ready, Token::Socket(id.index() as u32)), tenant: None })
        });
        assert!(slot.tenant.replace((id, io)).is_none(), "a slot is closed before it is reused");
        slot.source.bell.ring();
    }

    #[inline]
    pub(super) fn at(&mut self, index: usize) -> Option<&mut Slot<S>> {
        self.0.get_mut(index)?.as_deref_mut()
    }

    pub(super) fn drop_vacant(&mut self) {
        self.0.iter_mut().for_each(|place| _ = place.take_if(|slot| slot.tenant.is_none()));
        while self.0.pop_if(|place| place.is_none()).is_some() {}
        self.0.shrink_to_fit();
    }

    pub(super) fn remove(&mut self, id: ConnId) -> Option<Io<S>> {
        self.at(id.index())?.tenant.take_if(|(tenant, _)| *tenant == id).map(|(_, io)| io)
    }

    pub(super) fn remove_socket(&mut self, id: ConnId) -> Option<Socket<S>> {
        match self.remove(id)? {
            Io::Open(socket) => Some(socket),
            Io::Connecting(_) | Io::Securing(_) | Io::Lost => None,
        }
    }

    /// Adds the socket to `blocked` if it has not taken all.
    #[inline]
    pub(super) fn write(&mut self, id: ConnId, bytes: &[u8], blocked: &mut Vec<ConnId>)
    where
        S: Transport,
    {
        let Some((socket, source)) = self.socket(id) else { return };
        socket.write(&mut source.context(), bytes);
        blocked.extend(socket.is_blocked().then_some(id));
    }

    #[inline]
    pub(super) fn socket(&mut self, id: ConnId) -> Option<(&mut Socket<S>, &Source)> {
        match self.at(id.index())? {
            Slot { source, tenant: Some((tenant, Io::Open(socket))) } if *tenant == id => {
                Some((socket, source))
            }
            _ => None,
        }
    }
}
