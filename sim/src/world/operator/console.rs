//! The operator's connection to the console, made as the owner of the process.

use std::time::Duration;

use pgshoal_core::Peer;

use crate::network::{Network, Read, Side, WireId};
use crate::rng::Rng;
use crate::scenario::OPERATOR_UID;
use crate::wire::{self, Splitter};

/// What came before a ReadyForQuery.
#[derive(Debug, Default)]
pub(in crate::world) struct Answer {
    /// The SQLSTATE and the text.
    pub(in crate::world) error: Option<(String, String)>,
    columns: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Answer {
    /// Empty where the table has no such column.
    pub(in crate::world) fn select<const N: usize>(
        &self,
        names: [&str; N],
    ) -> impl Iterator<Item = [&str; N]> {
        let places = names.map(|name| self.columns.iter().position(|column| column == name));
        self.rows.iter().map(move |row| places.map(|place| place.map_or("", |place| &row[place])))
    }
}

pub(super) enum Heard {
    Greeting,
    Answer(Answer),
    /// With the last error.
    End(Option<(String, String)>),
}

pub(super) struct Console {
    pub(super) wire: WireId,
    pub(super) is_greeted: bool,
    pub(super) key: Vec<u8>,
    replies: Splitter,
    answer: Answer,
}

impl Console {
    pub(super) fn connect(net: &mut Network, now: Duration, worker: u16, rng: Rng) -> Self {
        let wire = net.dial_pooler(now, worker, rng);
        net.set_peer(wire, Peer::Unix { uid: Some(OPERATOR_UID) });
        let (key, replies, answer) = Default::default();
        let console = Self { wire, is_greeted: false, key, replies, answer };
        let parameters = [("user", "pgbouncer"), ("database", "pgbouncer")];
        console.send(net, now, |out| wire::startup(out, wire::PROTOCOL_3_0, &parameters));
        console
    }

    /// One request at a time fits any window.
    fn send(&self, net: &mut Network, now: Duration, encode: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = Vec::new();
        encode(&mut bytes);
        net.write(now, self.wire, Side::Far, &bytes);
    }

    pub(super) fn ask(&self, net: &mut Network, now: Duration, sql: &str, is_extended: bool) {
        self.send(net, now, |out| {
            if !is_extended {
                return wire::query(out, sql);
            }
            wire::parse(out, "", sql);
            wire::bind(out, "", "", &[]);
            wire::describe(out, wire::Target::Portal, "");
            wire::execute(out, "", 0);
            wire::sync(out);
        });
    }

    pub(super) fn poll(&mut self, net: &mut Network, buffer: &mut [u8]) -> Option<Heard> {
        loop {
            let Some(message) = self.replies.next_message().expect("the console frames its messages") else {
                match net.read(self.wire, Side::Far, buffer) {
                    Read::Empty => return None,
                    Read::Bytes(length) => self.replies.push(&buffer[..length]),
                    Read::Eof | Read::Reset => return Some(Heard::End(self.answer.error.take())),
                }
                continue;
            };
            let (answer, field) =
                (&mut self.answer, |code| message.field(code).unwrap_or_default().to_owned());
            match message.kind {
                b'K' => self.key = message.body.to_vec(),
                b'E' => answer.error = Some((field(b'C'), field(b'M'))),
                b'T' => answer.columns = message.column_names().expect("a description is whole"),
                b'D' => {
                    let cell = |index| message.column(index).unwrap_or_default().to_owned();
                    answer.rows.push((0..answer.columns.len()).map(cell).collect());
                }
                b'Z' if !std::mem::replace(&mut self.is_greeted, true) => return Some(Heard::Greeting),
                b'Z' => return Some(Heard::Answer(std::mem::take(answer))),
                _ => {}
            }
        }
    }
}
