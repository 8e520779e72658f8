//! The processes of one host, each of which has replaced the one before. They share a clock and the listeners.
//!
//! A socket's name is the number of its wire. A TLS session moves whole, and breaks if its relay is killed.

use std::collections::BTreeMap;
use std::time::Duration;

use pgshoal_core::{Claim, ClaimStep, Command, Frame, Handover, Marks, Node, Offer, Peer, SocketName};

use super::Shell;
use super::links::{Links, Remains};
use super::shell::parking::{name_of, wire_of};
use crate::network::{Network, Side, WireId};
use crate::pooler::{Census, Drift, Weather};
use crate::rng::Rng;
use crate::scenario::{OPERATOR_UID, Scenario, micros};
use crate::succession::{Death, GRACE, Newcomer, News};

pub(super) struct Lineage {
    /// By number. `None` until it is in charge, and once it is gone.
    processes: Vec<Option<Shell>>,
    claimant: Option<Claimant>,
    /// The last to have taken charge, and whether it has not given that up.
    head: usize,
    is_accepting: bool,
    /// The one that the newest process has asked.
    last_head: usize,
    links: Links,
    /// Connections in the listeners' queues while nobody accepts.
    backlog: Vec<WireId>,
    /// Each wire that has been sent on a link, with the first process to do so.
    senders: BTreeMap<WireId, usize>,
    /// Its `after` is a time.
    death: Option<Death>,
    roll_call: Option<Duration>,
    /// They wait until it is settled who is in charge.
    signals: Vec<Command>,
    news: Vec<News>,
    /// Of the processes that are gone.
    marks: Marks,
    drift: Drift,
    rng: Rng,
    pub(super) largest_buffer: usize,
}

struct Claimant {
    number: usize,
    claim: Claim,
    wire: WireId,
    newcomer: Box<Newcomer>,
    is_linked: bool,
    is_ready: bool,
}

impl Lineage {
    pub(super) fn new(scenario: &Scenario) -> Self {
        let first = Shell::new(&scenario.config, scenario.workers, scenario.drift, scenario.pooler_rng());
        Self {
            processes: vec![Some(first)],
            claimant: None,
            head: 0,
            is_accepting: true,
            last_head: 0,
            links: Links::default(),
            backlog: Vec::new(),
            senders: BTreeMap::new(),
            death: None,
            roll_call: None,
            signals: Vec::new(),
            news: Vec::new(),
            marks: Marks::default(),
            drift: scenario.drift,
            rng: scenario.pooler_rng().fork().fork(),
            largest_buffer: 0,
        }
    }

    fn shells(&mut self) -> impl Iterator<Item = &mut Shell> {
        self.processes.iter_mut().flatten()
    }

    fn shell(&mut self, number: usize) -> Option<&mut Shell> {
        self.processes.get_mut(number)?.as_mut()
    }

    pub(super) fn step(&mut self, net: &mut Network, now: Duration, weather: &mut Weather) {
        self.shells().for_each(|shell| shell.begin_step(now, weather));
        self.deliver_weather(weather);
        self.shells().for_each(|shell| shell.run_node(net, weather));
        if self.processes.len() > 1 || weather.succession.wanted.is_some() {
            self.pass_frames(net, now, weather);
        }
        while let Some(wire) = net.poll_woken(Side::Pooler) {
            let is_known = self.shells().fold(false, |is_known, shell| shell.notice(wire) | is_known);
            if !is_known && !self.senders.contains_key(&wire) && !net.is_closed(wire, Side::Pooler) {
                match self.processes[self.head].as_mut().filter(|_| self.is_accepting) {
                    Some(shell) => shell.knock(net, wire),
                    None => self.backlog.push(wire),
                }
            }
        }
        for shell in self.processes.iter_mut().flatten() {
            shell.run_workers(net, weather);
            self.largest_buffer = self.largest_buffer.max(std::mem::take(&mut shell.largest_buffer));
        }
        if self.processes.len() > 1 {
            self.take_stock(net, now, weather);
        }
    }

    /// Each process watches the files for itself.
    fn deliver_weather(&mut self, weather: &mut Weather) {
        if let Some(access) = weather.access.take() {
            self.shells()
                .for_each(|shell| shell.with_node(|node, now| node.replace_access(now, access.clone())));
            if let Some(Claimant { newcomer, .. }) = &mut self.claimant {
                newcomer.config = newcomer.config.clone().with_access(access);
            }
        }
        self.signals.append(&mut weather.signals);
        if self.may_signal() {
            // After a shutdown has begun, no other process would carry on.
            self.death = None;
            let shell = self.processes[self.head].as_mut().expect("it is in charge");
            self.signals
                .drain(..)
                .for_each(|command| shell.with_node(|node, now| node.command(now, command)));
        }
    }

    fn may_signal(&self) -> bool {
        !self.signals.is_empty() && self.is_accepting && self.claimant.as_ref().is_none_or(|it| !it.is_ready)
    }

    fn pass_frames(&mut self, net: &mut Network, now: Duration, weather: &mut Weather) {
        weather.succession.wanted.take().into_iter().for_each(|newcomer| self.start(net, now, newcomer));
        if self.claimant.as_ref().is_some_and(|it| !it.is_linked && net.has_hung_up(it.wire, Side::Far)) {
            self.give_up_claim(net, now, weather, "the connection was closed".into());
        }
        loop {
            self.obey_all(net, now, weather);
            if let Some(death) = self.death.take_if(|death| death.frames == 0 || death.after <= now) {
                self.kill(net, now, weather, death);
            } else if let Some((link, to, frame)) = self.links.poll(now) {
                self.death
                    .iter_mut()
                    .filter(|_| to == self.processes.len() - 1)
                    .for_each(|it| it.frames -= 1);
                self.deliver(net, now, weather, (link, to), frame);
            } else {
                return;
            }
        }
    }

    fn start(&mut self, net: &mut Network, now: Duration, newcomer: Box<Newcomer>) {
        let number = self.processes.len();
        let claim = Claim::new(&newcomer.config, pid_of(number));
        let wire = net.dial_pooler(now, self.rng.u64() as u16, self.rng.fork());
        net.set_peer(wire, Peer::Unix { uid: Some(OPERATOR_UID) });
        net.write(now, wire, Side::Far, &claim.request());
        self.processes.push(None);
        self.last_head = self.head;
        self.death = newcomer.death.map(|death| Death { after: now + death.after, ..death });
        self.claimant = Some(Claimant { number, claim, wire, newcomer, is_linked: false, is_ready: false });
    }

    fn arrival(&mut self, now: Duration, weather: &Weather) -> Duration {
        now + self.rng.duration(&micros(5..150)) + self.rng.duration(&weather.mail_delay)
    }

    fn obey_all(&mut self, net: &mut Network, now: Duration, weather: &Weather) {
        for number in 0..self.processes.len() {
            while let Some(request) = self.shell(number).and_then(|shell| shell.handovers.pop_front()) {
                self.obey(net, now, weather, number, request);
            }
        }
    }

    fn obey(
        &mut self,
        net: &mut Network,
        now: Duration,
        weather: &Weather,
        number: usize,
        request: Handover,
    ) {
        let time = self.arrival(now, weather);
        let shell = self.processes[number].as_mut().expect("it has asked");
        match request {
            Handover::Asked { link, .. } => {
                let offer =
                    Offer { pid: pid_of(number), clock_origin: Duration::ZERO, listeners: Vec::new() };
                shell.with_node(|node, now| node.offer(now, link, offer));
            }
            Handover::Send(link, frame) => {
                // From here on the wire of a claim carries nothing.
                if shell.unpark(link) {
                    net.close(now, wire_of(link), Side::Pooler);
                    if let Some(claimant) = self.claimant.as_mut().filter(|it| name_of(it.wire) == link) {
                        net.close(now, claimant.wire, Side::Far);
                        claimant.is_linked = true;
                        self.links.open(link, number, claimant.number);
                    }
                }
                for &socket in &frame.sockets {
                    assert!(shell.unpark(socket), "a socket was sent that was not parked");
                    self.senders.entry(wire_of(socket)).or_insert(number);
                }
                let unsent = self.links.send(link, number, time, frame);
                unsent.into_iter().for_each(|frame| shell.lose_link(link, vec![frame]));
            }
            Handover::Close(name) => {
                if !self.links.close(name, number, time) && shell.unpark(name) {
                    net.close(now, wire_of(name), Side::Pooler);
                }
            }
            Handover::StopAccepting { .. } => {
                self.is_accepting &= self.head != number;
                self.backlog.extend(shell.take_knocks());
                shell.with_node(Node::handle_accepting_stopped);
            }
            Handover::ResumeAccepting => self.put_in_charge(net, number),
            // Nobody could take charge in place of the newest.
            Handover::CloseListeners if number == self.last_head => self.death = None,
            Handover::CloseListeners => {}
        }
    }

    fn put_in_charge(&mut self, net: &mut Network, number: usize) {
        (self.head, self.is_accepting) = (number, true);
        self.backlog.drain(..).for_each(|wire| net.wake(wire, Side::Pooler));
        self.news.push(News::InCharge(number));
    }

    fn deliver(
        &mut self,
        net: &mut Network,
        now: Duration,
        weather: &Weather,
        (link, to): (SocketName, usize),
        frame: Option<Frame>,
    ) {
        let is_claimant = self.claimant.as_ref().is_some_and(|it| it.number == to);
        match (self.shell(to), frame) {
            (Some(shell), Some(frame)) => shell.hear_frame(link, frame),
            (Some(shell), None) => shell.lose_link(link, Vec::new()),
            (None, Some(frame)) if is_claimant => self.hear_as_claimant(net, now, weather, frame),
            (None, None) if is_claimant => {
                self.give_up_claim(net, now, weather, "the link was closed".into())
            }
            (None, frame) => frame.into_iter().for_each(|frame| drop_sockets(net, now, &frame)),
        }
    }

    fn hear_as_claimant(&mut self, net: &mut Network, now: Duration, weather: &Weather, frame: Frame) {
        let time = self.arrival(now, weather);
        let claimant = self.claimant.as_mut().expect("it is the recipient");
        let (link, number) = (name_of(claimant.wire), claimant.number);
        match claimant.claim.hear(frame) {
            Ok(ClaimStep::More) => {}
            Ok(ClaimStep::Offered(_)) => {
                claimant.is_ready = true;
                self.links.send(link, number, time + claimant.newcomer.start_up, claimant.claim.ready());
            }
            Ok(ClaimStep::Granted(estate)) => {
                let Newcomer { config, workers, .. } = &*claimant.newcomer;
                let mut shell = Shell::new(config, *workers, self.drift, self.rng.fork());
                shell.first_worker = number;
                shell.begin_step(now, weather);
                shell.with_node(|node, now| node.take_over(now, link, estate));
                (self.processes[number], self.claimant, self.roll_call) =
                    (Some(shell), None, Some(now + GRACE));
                self.put_in_charge(net, number);
            }
            Err(reason) => self.give_up_claim(net, now, weather, reason),
        }
    }

    fn give_up_claim(&mut self, net: &mut Network, now: Duration, weather: &Weather, reason: String) {
        let number = self.claimant.as_ref().expect("there is a claim").number;
        self.news.push(News::Refused(number, reason));
        self.death = None;
        self.end(net, now, weather, number, false);
    }

    fn kill(&mut self, net: &mut Network, now: Duration, weather: &Weather, death: Death) {
        let newest = self.processes.len() - 1;
        // Only the oldest has nobody to count for.
        let oldest = self.processes.iter().position(Option::is_some).filter(|&oldest| oldest < self.head);
        let Some(victim) = (if death.of_old_process { oldest } else { Some(newest) }) else { return };
        self.news.push(News::Died(victim));
        for (&wire, _) in self.senders.iter().filter(|&(_, &sender)| sender == victim) {
            if net.is_encrypted(wire, Side::Pooler) {
                net.cut(now, wire, now);
            }
        }
        self.end(net, now, weather, victim, true);
    }

    fn end(&mut self, net: &mut Network, now: Duration, weather: &Weather, number: usize, is_killed: bool) {
        if let Some(claimant) = self.claimant.take_if(|it| it.number == number) {
            net.close(now, claimant.wire, Side::Far);
        }
        if let Some(mut shell) = self.processes[number].take() {
            self.is_accepting &= self.head != number;
            self.marks.add(&shell.census().marks);
            self.backlog.extend(shell.take_knocks());
            for wire in shell.wires() {
                if is_killed { net.orphan(now, wire) } else { net.close(now, wire, Side::Pooler) }
            }
        }
        self.sever_links(net, now, weather, number, is_killed);
    }

    fn sever_links(
        &mut self,
        net: &mut Network,
        now: Duration,
        weather: &Weather,
        of: usize,
        is_killed: bool,
    ) {
        while let Some(Remains { link, survivor, unread, unsent, lost }) =
            self.links.sever(of, is_killed, &mut self.rng)
        {
            lost.iter().for_each(|frame| drop_sockets(net, now, frame));
            unread
                .into_iter()
                .for_each(|frame| self.deliver(net, now, weather, (link, survivor), Some(frame)));
            match self.shell(survivor) {
                Some(shell) => shell.lose_link(link, unsent),
                None => self.deliver(net, now, weather, (link, survivor), None),
            }
        }
        self.obey_all(net, now, weather);
    }

    fn take_stock(&mut self, net: &mut Network, now: Duration, weather: &mut Weather) {
        self.obey_all(net, now, weather);
        for number in 0..self.processes.len() {
            match self.shell(number).is_some_and(|shell| shell.is_finished()) {
                // The world has yet to count what it leaves.
                true if number == self.head && self.is_accepting => {
                    self.sever_links(net, now, weather, number, false)
                }
                true => {
                    self.news.push(News::Exited(number));
                    self.end(net, now, weather, number, false);
                }
                false => {}
            }
        }
        let elders = || self.processes[..self.head].iter().flatten();
        if self.roll_call.take_if(|time| *time <= now).is_some() {
            self.news.push(News::Kept(elders().flat_map(Shell::wires).collect()));
        }
        let succession = &mut weather.succession;
        succession.has_elders = elders().next().is_some();
        succession.is_open = self.claimant.is_some() || self.death.is_some() || !self.is_accepting;
        succession.news.append(&mut self.news);
    }

    pub(super) fn next_deadline(&self, now: Duration, weather: &Weather) -> Option<Duration> {
        let shells = self.processes.iter().flatten().filter_map(|shell| shell.next_deadline(weather));
        let at_once = self.may_signal() || weather.succession.wanted.is_some();
        let own = [
            self.links.next_deadline(),
            self.death.map(|it| it.after),
            self.roll_call,
            at_once.then_some(now),
        ];
        shells.chain(own.into_iter().flatten()).min()
    }

    pub(super) fn census(&self) -> Census {
        let mut shells = self.processes.iter().rev().flatten();
        let mut census = shells.next().map(Shell::census).unwrap_or_default();
        census.marks.add(&self.marks);
        shells.fold(census, |census, elder| census.with_elder(&elder.census()))
    }
}

fn pid_of(number: usize) -> u32 {
    100 + number as u32
}

fn drop_sockets(net: &mut Network, now: Duration, frame: &Frame) {
    frame.sockets.iter().for_each(|&socket| net.orphan(now, wire_of(socket)));
}
