//! A shell's part in a hand-over: sockets between its workers and its links.

use pgshoal_core::{ConnId, Departure, Detached, Frame, Instant, Node, SocketName};

use super::{Letter, Owner, Shell, Socket};
use crate::network::{Network, Side, WireId};

pub(in crate::cores) fn name_of(wire: WireId) -> SocketName {
    SocketName(wire.0.into())
}

pub(in crate::cores) fn wire_of(name: SocketName) -> WireId {
    WireId(name.0 as u32)
}

impl Shell {
    pub(in crate::cores) fn with_node(&mut self, act: impl FnOnce(&mut Node, Instant)) {
        act(&mut self.node, self.clock);
        self.post_from_node();
    }

    pub(super) fn see_off(&mut self, net: &mut Network, worker: u16, departure: Departure) {
        let park = |id| {
            let (wire, socket) = self.detach(worker, id)?;
            if socket.has_failed {
                net.close(self.now, wire, Side::Pooler);
                return None;
            }
            *self.owner(wire) = Owner::Parked;
            let is_relayed = net.is_encrypted(wire, Side::Pooler);
            Some(Detached { socket: name_of(wire), unwritten: socket.backlog.into(), is_relayed })
        };
        let sockets = departure.conns().into_iter().map(park).collect();
        self.post((Some(worker), None), Letter::ToNode(departure.into_mail(sockets)));
    }

    pub(super) fn take_in(
        &mut self,
        net: &mut Network,
        worker: u16,
        id: ConnId,
        name: SocketName,
        unwritten: Vec<u8>,
    ) {
        assert!(self.unpark(name), "a socket was attached that was not parked");
        self.register(worker, id, wire_of(name), Socket { backlog: unwritten.into(), ..Socket::default() });
        net.wake(wire_of(name), Side::Pooler);
    }

    /// Returns whether it was parked.
    pub(in crate::cores) fn unpark(&mut self, name: SocketName) -> bool {
        let owner = self.owner(wire_of(name));
        let is_parked = matches!(owner, Owner::Parked);
        if is_parked {
            *owner = Owner::Away;
        }
        is_parked
    }

    fn park(&mut self, frame: &Frame) {
        frame.sockets.iter().for_each(|&name| *self.owner(wire_of(name)) = Owner::Parked);
    }

    pub(in crate::cores) fn hear_frame(&mut self, link: SocketName, frame: Frame) {
        self.park(&frame);
        self.with_node(|node, now| node.handle_frame(now, link, frame));
    }

    pub(in crate::cores) fn lose_link(&mut self, link: SocketName, unsent: Vec<Frame>) {
        unsent.iter().for_each(|frame| self.park(frame));
        self.with_node(|node, now| node.handle_link_closed(now, link, unsent));
    }

    /// The connections that it was about to accept.
    pub(in crate::cores) fn take_knocks(&mut self) -> Vec<WireId> {
        let is_new = |wire: &WireId| matches!(self.owners[wire.0 as usize], Owner::Nobody);
        let knocks = self.threads.iter().flat_map(|thread| &thread.ready).copied().filter(is_new).collect();
        self.threads.iter_mut().for_each(|thread| thread.ready.retain(|wire| !is_new(wire)));
        knocks
    }

    /// All that it has a socket for.
    pub(in crate::cores) fn wires(&self) -> impl Iterator<Item = WireId> + '_ {
        let held =
            (0..).zip(&self.owners).filter(|(_, owner)| matches!(owner, Owner::Worker(..) | Owner::Parked));
        let moving = self.mail.values().flatten().filter_map(|(_, letter)| match letter {
            Letter::Server(_, socket) => socket.as_ref().map(|(wire, _)| *wire),
            _ => None,
        });
        held.map(|(wire, _)| WireId(wire)).chain(moving).chain(self.severed.iter().map(|&(_, wire)| wire))
    }

    pub(in crate::cores) fn is_finished(&self) -> bool {
        self.threads.iter().all(|thread| thread.core.is_finished())
    }
}
