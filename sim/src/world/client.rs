//! One connection of a simulated application: it logs in, follows its script, and hands what it hears to the
//! judge.

use std::task::Poll;
use std::time::Duration;

use super::Visit;
use super::checks::Judge;
use super::login::{Login, Prelude};
use super::script::{Author, Habits, Step};
use super::startup::Startup;
use crate::network::{Backlog, Network, Read, Side, WireId};
use crate::rng::Rng;
use crate::scenario::{Climate, Scenario, micros};
use crate::wire::{self, Splitter};

pub(super) struct Stage<'a> {
    pub(super) net: &'a mut Network,
    pub(super) judge: &'a mut Judge,
    pub(super) now: Duration,
    /// No new transaction is started.
    pub(super) is_winding_down: bool,
    pub(super) think_time: Duration,
    pub(super) buffer: &'a mut [u8],
    pub(super) asks: &'a mut Vec<Ask>,
}

/// What a client wants from the world.
pub(super) enum Ask {
    WakeAt(Duration),
    CancelAt(Duration),
}

pub(super) struct Client {
    pub(super) id: u32,
    pub(super) wire: WireId,
    pub(super) key: Option<Vec<u8>>,
    pub(super) open_cancels: u32,
    pub(super) is_closed: bool,
    /// It runs one transaction and leaves.
    is_visitor: bool,
    rng: Rng,
    login: Login,
    author: Author,
    is_ready: bool,
    replies: Splitter,
    backlog: Backlog,
    paused_until: Duration,
    deaf_until: Duration,
    /// It vanishes after sending this many more bytes.
    bytes_left: Option<usize>,
    waits_for_cancels: bool,
    transactions: u32,
    has_said_goodbye: bool,
}

impl Client {
    pub(super) fn connect(
        stage: &mut Stage,
        scenario: &Scenario,
        mut rng: Rng,
        habits: Habits,
        visit: Option<&Visit>,
    ) -> Self {
        let is_tame = visit.is_some() || scenario.climate == Climate::Orderly;
        let id = stage.judge.next_client();
        let startup = Startup::generate(&mut rng, scenario, (id, &habits), visit);
        let wire = stage.net.dial_pooler(stage.now, rng.below(scenario.workers.into()) as u16, rng.fork());
        stage.net.set_port(wire, scenario.port_of(id));
        stage.judge.client_connected(stage.net, stage.now, wire, &startup);
        let mut packet = startup.encode();
        if startup.is_garbled {
            let position = rng.below(packet.len() as u64) as usize;
            packet[position] = 0xff;
            stage.judge.client_babbles(stage.now, id);
        }
        let claim = (startup.user, startup.credentials, packet);
        let (login, opening) = Login::begin(stage, (id, wire), &scenario.entrance, claim, rng.fork());
        let mut client = Self {
            id,
            wire,
            key: None,
            open_cancels: 0,
            is_closed: false,
            is_visitor: visit.is_some(),
            login,
            is_ready: false,
            replies: Splitter::default(),
            backlog: Backlog::default(),
            paused_until: Duration::ZERO,
            deaf_until: Duration::ZERO,
            bytes_left: rng.chance(habits.vanishes).then(|| rng.below(200) as usize),
            waits_for_cancels: rng.chance(0.6),
            transactions: 0,
            has_said_goodbye: false,
            author: Author::new(id, habits, is_tame),
            rng,
        };
        if startup.is_garbled || startup.is_impatient {
            let patience = client.rng.duration(&micros(0..5000));
            client.author.steps.extend([Step::Pause(patience), Step::Vanish]);
        }
        client.send(stage, &opening);
        client.advance(stage);
        client
    }

    pub(super) fn was_refused(&self) -> bool {
        !self.is_ready
    }

    pub(super) fn serve(&mut self, stage: &mut Stage) {
        if !self.is_closed {
            self.backlog.flush(stage.net, stage.now, (self.wire, Side::Far));
            self.read(stage);
            self.advance(stage);
        }
    }

    fn read(&mut self, stage: &mut Stage) {
        while !self.is_closed && self.deaf_until <= stage.now {
            if self.login.is_in_prelude() {
                match self.login.poll_prelude(stage) {
                    Poll::Pending => return,
                    Poll::Ready(Prelude::Send(bytes)) => self.send(stage, &bytes),
                    Poll::Ready(Prelude::Message(kind)) => self.replies.push(&[kind]),
                    Poll::Ready(Prelude::Failed) => self.lose_connection(stage),
                }
                continue;
            }
            match stage.net.read(self.wire, Side::Far, stage.buffer) {
                Read::Empty => return,
                Read::Bytes(length) => self.replies.push(&stage.buffer[..length]),
                Read::Eof | Read::Reset => return self.lose_connection(stage),
            }
            // A long reply is work for as long as it is flowing.
            if self.is_ready && !self.is_visitor {
                stage.judge.clients_busy_until(stage.now);
            }
            if let Some(answer) = self.hear(stage) {
                self.send(stage, &answer);
            }
        }
    }

    fn lose_connection(&mut self, stage: &mut Stage) {
        stage.judge.judge_loss_in_hand_over(stage.net, stage.now, self.id);
        stage.judge.client_lost_connection(stage.now, self.id);
        self.close(stage, false);
    }

    /// Returns the answer to a request for a password.
    fn hear(&mut self, stage: &mut Stage) -> Option<Vec<u8>> {
        let mut answer = Vec::new();
        loop {
            let message = match self.replies.next_message() {
                Ok(Some(message)) => message,
                Ok(None) => return Some(answer).filter(|answer| !answer.is_empty()),
                Err(_) => {
                    stage.judge.client_heard_nonsense(stage.now, self.id);
                    return None;
                }
            };
            stage.judge.client_heard(stage.net, stage.now, self.id, message);
            match (message.kind, message.authentication()) {
                (_, Some(request)) => self.login.answer(stage, request, &mut answer),
                (b'K', _) => self.key = Some(message.body.to_vec()),
                (b'Z', _) if !std::mem::replace(&mut self.is_ready, true) => {
                    // A server that was opened for its login keeps its slot for a while.
                    if !self.is_visitor {
                        stage.judge.clients_busy_until(stage.now);
                    }
                    self.author.take_terms(stage.judge.terms_of(self.id))
                }
                _ => {}
            }
        }
    }

    fn advance(&mut self, stage: &mut Stage) {
        while !self.is_closed && self.backlog.is_empty() && self.paused_until <= stage.now {
            if self.bytes_left == Some(0) {
                return self.vanish(stage);
            }
            let is_waiting = match self.author.steps.front() {
                None if !self.is_ready
                    || self.has_said_goodbye
                    || (self.waits_for_cancels && self.open_cancels > 0) =>
                {
                    true
                }
                None => {
                    self.plan(stage);
                    continue;
                }
                Some(Step::AwaitReplies) => stage.judge.is_awaiting(self.id),
                Some(Step::AwaitCopyIn) => {
                    stage.judge.is_awaiting(self.id) && !stage.judge.has_copy_begun(self.id)
                }
                Some(_) => false,
            };
            match self.author.steps.pop_front_if(|_| !is_waiting) {
                Some(step) => self.take(stage, step),
                None => return,
            }
        }
    }

    fn plan(&mut self, stage: &mut Stage) {
        let (rng, steps) = (&mut self.rng, &mut self.author.steps);
        let is_done = if self.is_visitor {
            self.transactions > 0
        } else {
            stage.is_winding_down || rng.chance(self.author.habits.leaves)
        };
        if is_done {
            return steps.push_back(Step::Goodbye);
        }
        self.transactions += 1;
        if !self.is_visitor && (!stage.judge.is_awaiting(self.id) || self.transactions.is_multiple_of(8)) {
            steps.extend([
                Step::AwaitReplies,
                Step::Pause(rng.duration(&(Duration::ZERO..stage.think_time * 2))),
            ]);
        }
        if rng.chance(self.author.habits.vanishes) {
            self.bytes_left.get_or_insert(rng.below(300) as usize);
        }
        self.author.transaction(rng);
        if rng.chance(self.author.habits.vanishes / 2.0) {
            // It leaves with everything sent and nothing heard.
            self.author.steps.pop_back_if(|step| matches!(step, Step::AwaitReplies));
            let leaving = if rng.chance(0.5) { Step::Goodbye } else { Step::Vanish };
            self.author.steps.extend([Step::Pause(rng.duration(&micros(0..1000))), leaving]);
        }
        stage.judge.client_planned(self.id, self.author.planned.drain(..));
    }

    fn take(&mut self, stage: &mut Stage, step: Step) {
        let now = stage.now;
        match step {
            Step::Send(bytes) => self.send(stage, &bytes),
            Step::Expect(request) => stage.judge.client_asks(now, self.id, request),
            Step::Commits(writes) => stage.judge.client_commits(self.id, &writes),
            Step::AwaitCopyIn
                if !stage.judge.is_awaiting(self.id) && !stage.judge.has_copy_begun(self.id) =>
            {
                while !matches!(self.author.steps.pop_front(), Some(Step::EndOfCopy) | None) {}
            }
            Step::AwaitReplies | Step::AwaitCopyIn | Step::EndOfCopy => {}
            Step::Pause(time) => {
                self.paused_until = now + time;
                stage.asks.push(Ask::WakeAt(self.paused_until));
            }
            Step::Cancel(delay) => stage.asks.push(Ask::CancelAt(now + delay)),
            Step::StopReading(time) => {
                self.deaf_until = self.deaf_until.max(now + time);
                stage.asks.push(Ask::WakeAt(self.deaf_until));
            }
            Step::Babble(bytes) => {
                stage.judge.client_babbles(now, self.id);
                self.send(stage, &bytes);
            }
            Step::Goodbye => {
                stage.judge.client_says_goodbye(now, self.id);
                let mut bytes = Vec::new();
                wire::terminate(&mut bytes);
                self.send(stage, &bytes);
                self.has_said_goodbye = true;
                self.author.steps.clear();
                self.author.steps.extend(self.rng.chance(0.7).then_some(Step::Vanish));
            }
            Step::Vanish => self.vanish(stage),
        }
    }

    fn send(&mut self, stage: &mut Stage, bytes: &[u8]) {
        let length = self.bytes_left.map_or(bytes.len(), |left| left.min(bytes.len()));
        self.backlog.write(stage.net, stage.now, (self.wire, Side::Far), &bytes[..length]);
        if let Some(left) = &mut self.bytes_left {
            *left -= length;
            // What comes next in the script counts as sent only if all of this was.
            if length == bytes.len() && *left == 0 {
                *left = 1;
            }
        }
    }

    fn vanish(&mut self, stage: &mut Stage) {
        stage.judge.client_vanishes(stage.net, stage.now, self.id);
        let resets = !self.has_said_goodbye && self.rng.chance(0.3);
        self.close(stage, resets);
    }

    fn close(&mut self, stage: &mut Stage, resets: bool) {
        self.is_closed = true;
        match resets {
            true => stage.net.abort(stage.now, self.wire, Side::Far),
            false => stage.net.close(stage.now, self.wire, Side::Far),
        }
    }
}
