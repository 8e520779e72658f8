//! The sockets of one event loop, by the core's names for them.

use std::task::{Context, Waker};

use pgshoal_core::ConnId;

use super::Token;
use super::ready::{Bell, ReadyList};
use super::socket::Socket;
use crate::platform::{Connect, Handshake};

pub(super) enum Io<S> {
    Connecting(Connect<S>),
    Securing(Handshake<S>),
    Open(Socket<S>),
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

/// A slot keeps its waker from one tenant to the next. A wake-up meant for the last one does no harm.
pub(super) struct Slot<S> {
    pub(super) source: Source,
    pub(super) tenant: Option<(ConnId, Io<S>)>,
}

pub(super) struct Slots<S>(pub(super) Vec<Slot<S>>);

impl<S> Slots<S> {
    /// The new tenant is looked at in the next turn.
    pub(super) fn insert(&mut self, ready: &ReadyList<Token>, id: ConnId, io: Io<S>) {
        for index in self.0.len()..=id.index() {
            self.0.push(Slot { source: Source::new(ready, Token::Socket(index as u32)), tenant: None });
        }
        let slot = &mut self.0[id.index()];
        assert!(slot.tenant.replace((id, io)).is_none(), "a slot is closed before it is reused");
        slot.source.bell.ring();
    }

    pub(super) fn remove(&mut self, id: ConnId) -> Option<Io<S>> {
        self.0.get_mut(id.index())?.tenant.take_if(|(tenant, _)| *tenant == id).map(|(_, io)| io)
    }

    pub(super) fn remove_socket(&mut self, id: ConnId) -> Option<Socket<S>> {
        match self.remove(id)? {
            Io::Open(socket) => Some(socket),
            Io::Connecting(_) | Io::Securing(_) => None,
        }
    }

    #[inline]
    pub(super) fn socket(&mut self, id: ConnId) -> Option<(&mut Socket<S>, &Source)> {
        match self.0.get_mut(id.index())? {
            Slot { source, tenant: Some((tenant, Io::Open(socket))) } if *tenant == id => {
                Some((socket, source))
            }
            _ => None,
        }
    }
}
