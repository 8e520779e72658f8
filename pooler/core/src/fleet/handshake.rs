//! The hellos that open a link, and give both ends its key.

use std::time::Duration;

use super::codec::{Decode, Encode};
use super::links::{Link, Stage};
use super::message::{Hello, Message, VERSION};
use super::peer::Dial;
use super::seal::Seal;
use super::{Action, Attempt, Fleet, LINK_REQUEST};
use crate::ids::Seat;
use crate::time::Instant;
use crate::wire::{Reader, encode};

impl Fleet {
    fn hello(&mut self, version: u8) -> Vec<u8> {
        let mut bytes = Vec::new();
        Hello { version, id: self.id, incarnation: self.incarnation, nonce: self.entropy.bytes() }
            .encode(&mut bytes);
        bytes
    }

    pub(super) fn greet(&mut self, now: Instant, seat: Seat, attempt: Attempt) {
        if !self.is_awaited(attempt) {
            return self.close(seat);
        }
        let (hello, mut packet) = (self.hello(VERSION), Vec::new());
        encode::length_prefixed(&mut packet, |out| {
            out.extend(LINK_REQUEST.to_be_bytes().iter().chain(&hello))
        });
        self.actions.push_back(Action::Send(seat, packet));
        self.links.insert(
            seat,
            Link { peer: attempt.peer, stage: Stage::Greeting(hello), told: 0, plans: Vec::new() },
        );
        let lender = &mut self.peers.get_mut(&attempt.peer).expect("a known peer").lender;
        (lender.contact.link, lender.dial) = (Some(seat), Dial::Linked(Some(now + attempt.patience)));
        self.stir(now, attempt.patience);
    }

    pub(super) fn welcome(&mut self, seat: Seat, theirs: &[u8]) {
        let Some(hello) = Hello::decode(&mut Reader::new(theirs))
            .ok()
            .filter(|hello| hello.version > 0 && !self.is_leaving)
        else {
            return self.close(seat);
        };
        let (ours, mut frame) = (self.hello(hello.version.min(VERSION)), Vec::new());
        encode::length_prefixed(&mut frame, |out| out.extend(&ours));
        self.actions.push_back(Action::Send(seat, frame));
        let stage = Stage::Unproven(
            Seal::new(self.config.peer_secret.text(), [theirs, &ours], false),
            hello.incarnation,
        );
        self.links.insert(seat, Link { peer: hello.id, stage, told: 0, plans: Vec::new() });
    }

    pub(super) fn finish_greeting(&mut self, now: Instant, seat: Seat, theirs: &[u8]) -> Result<(), String> {
        let link = self.links.get_mut(&seat).expect("a live link");
        let hello =
            Hello::decode(&mut Reader::new(theirs)).map_err(|_| "its answer is not that of a pgshoal")?;
        match hello {
            Hello { version, .. } if version != VERSION => {
                return Err(format!("it speaks only version {version} of the protocol"));
            }
            Hello { incarnation, .. } if incarnation == self.incarnation => {
                return Err("its address leads to this node: each needs one of its own".into());
            }
            Hello { id, .. } if id == self.id => {
                return Err(format!("its address is answered by a node that shares our peer_id, {id}"));
            }
            Hello { id, .. } if id != link.peer => {
                return Err(format!("its address is answered by a node with peer_id {id}"));
            }
            _ => {}
        }
        let Stage::Greeting(ours) = &link.stage else { unreachable!() };
        link.stage = Stage::Borrowing(Seal::new(self.config.peer_secret.text(), [ours, theirs], true));
        self.peers.get_mut(&link.peer).expect("a known peer").lender.dial = Dial::Linked(None);
        self.send(seat, &Message::Proof);
        self.stir(now, Duration::ZERO);
        Ok(())
    }
}
