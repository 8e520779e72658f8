//! Promise 1 across nodes: a cancel hits the request of its owner and no other, within three hops.

use std::time::Duration;

use crate::fleet::process::Life;
use crate::fleet::scenario::NodeId;
use crate::fleet::world::World;
use crate::postgres::Tag;
use crate::trace::Party;
use crate::world::Promise;

const MAX_HOPS: u32 = 3;

/// Those of one client.
#[derive(Default)]
pub(in crate::fleet) struct Cancels {
    /// Its request runs on for long after its cancel is sent.
    pub(in crate::fleet) is_doomed: bool,
    /// When the one that is open was sent.
    open_since: Option<Duration>,
    /// The request that may be hit.
    target: Option<u32>,
    /// A request that must be hit unless something goes wrong after this time.
    certain: Option<(u32, Duration)>,
    /// Those that a fault may have closed early. Each may hit one later request.
    loose: u32,
}

impl Cancels {
    pub(in crate::fleet) fn is_open(&self) -> bool {
        self.open_since.is_some()
    }
}

fn without_hops(key: &[u8]) -> Vec<u8> {
    key.iter().enumerate().map(|(place, byte)| if place == 7 { byte | 0b11 } else { *byte }).collect()
}

impl World {
    pub(in crate::fleet) fn cancel_sent(&mut self, owner: Option<u32>, landing: usize, key: &[u8]) {
        self.judge.tally.cancels += 1;
        *self.judge.hops.entry(without_hops(key)).or_default() += MAX_HOPS;
        let Some(id) = owner else { return };
        let (landing, since) = (&self.processes[landing], self.now.saturating_sub(self.scenario.slack() * 4));
        let client = self.clients.present.get_mut(&id).expect("the client is there");
        let (cancels, request, home) = (&mut client.cancels, client.request, client.spot.0);
        (cancels.open_since, cancels.target) = (Some(self.now), Some(request));
        // A node that is shutting down has closed its listeners, to its peers too.
        let is_reachable =
            landing.members.contains(&home) && self.processes[client.process].life == Life::Running;
        cancels.certain = (cancels.is_doomed && is_reachable).then_some((request, since));
        let text = || format!("cancel of r{request} on node {home}, with a key of {} bytes", key.len());
        self.judge.trace.note(self.now, Party::Client(id), Party::Node(landing.node), text);
    }

    pub(in crate::fleet) fn cancel_forwarded(&mut self, from: NodeId, to: NodeId, key: &[u8]) {
        self.judge.trace.note(self.now, Party::Node(from), Party::Node(to), || "a cancel".into());
        let (promise, what) = match self.judge.hops.get_mut(&without_hops(key)) {
            Some(left @ 1..) => return *left -= 1,
            Some(_) => (Promise::Containment, format!("a cancel that has had its {MAX_HOPS} hops")),
            None => (Promise::Cancel, "a key that no client has sent".into()),
        };
        self.violate(promise, vec![Party::Node(from)], format!("node {from} forwarded {what}"));
    }

    pub(in crate::fleet) fn cancel_closed(&mut self, id: u32) {
        let sent = self.client(id).cancels.open_since.take().expect("a client has one cancel at a time");
        self.client(id).cancels.loose += u32::from(!self.faults.is_quiet_since(sent));
        self.note(Party::Client(id), || "its cancel is closed".into());
    }

    /// A node cancels the query of a client who has left on its own account.
    pub(in crate::fleet) fn query_cancelled(&mut self, tag: Tag) {
        self.note(Party::Client(tag.client), || format!("r{} is cancelled", tag.request));
        let Some(client) = self.clients.present.get_mut(&tag.client) else { return };
        let cancels = &mut client.cancels;
        if cancels.target.replace(tag.request) != Some(tag.request) {
            match cancels.loose.checked_sub(1) {
                Some(rest) => cancels.loose = rest,
                None => {
                    let what = format!("{tag} was cancelled, and its client had not asked for that");
                    self.violate(Promise::Cancel, Vec::new(), what);
                }
            }
        }
    }

    pub(in crate::fleet) fn query_finished(&mut self, id: u32) {
        let client = self.client(id);
        if let Some((request, since)) = client.cancels.certain.take().filter(|it| it.0 == client.request)
            && self.faults.is_quiet_since(since)
        {
            let what = format!("{} ran to its end although it was cancelled", Tag { client: id, request });
            self.violate(Promise::Cancel, vec![Party::Client(id)], what);
        }
    }
}
