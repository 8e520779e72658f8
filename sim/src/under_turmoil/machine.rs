//! One process on a turmoil host: the production event loops, switchboard and cores.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use pgshoal::{Clock, EventLoop, Mailbox, Switchboard};
use pgshoal_core::Worker;
use pgshoal_core::config::Config;
use tokio::task::spawn_local;

use super::platform::{Door, NodeClock, Simulated, Stream};
use super::{Shared, State, TICK};
use crate::network::{Network, WireId};
use crate::pooler::{Census, Drift, Weather, start_node};
use crate::rng::Rng;

/// The process, as it is seen from outside its host.
#[derive(Clone)]
pub(crate) struct Machine {
    pub(super) shared: Rc<Shared>,
    switchboard: Rc<Switchboard<Stream>>,
}

/// The part of it that must be started on its host.
pub(crate) struct Program {
    machine: Machine,
    workers: Vec<(Worker, Mailbox<Stream>)>,
    drift: Drift,
    rng: Rng,
}

impl Machine {
    /// It has as many workers as the weather is for.
    pub(crate) fn new(
        config: &Config,
        drift: Drift,
        mut rng: Rng,
        net: Network,
        weather: Weather,
    ) -> (Self, Program) {
        let (node, cores) = start_node(config, weather.stalled_until.len() as u16, &mut rng);
        let (switchboard, mailboxes) = Switchboard::new(node, cores.len());
        let (doors, censuses) = cores.iter().map(|core| (Door::default(), Census::of_worker(core))).unzip();
        let (now, thaws_at, wakers) = (Duration::ZERO, Duration::ZERO, BTreeMap::new());
        let state = RefCell::new(State {
            net,
            weather,
            now,
            wakers,
            doors,
            censuses,
            largest_buffer: 0,
            thaws_at,
            has_network: true,
        });
        let shared = Rc::new(Shared { state, stirred: Default::default() });
        let machine = Self { shared, switchboard: Rc::new(switchboard) };
        (
            machine.clone(),
            Program { machine, workers: cores.into_iter().zip(mailboxes).collect(), drift, rng },
        )
    }

    pub(crate) fn census(&self) -> Census {
        self.census_with(&self.shared.state.borrow().censuses)
    }

    pub(super) fn census_with(&self, workers: &[Census]) -> Census {
        workers.iter().fold(self.switchboard.with_node(|node| Census::of_node(node)), Census::with_worker)
    }

    /// For a world that moves the packets itself, between turmoil's steps: takes the network away, or gives it back.
    pub(crate) fn swap(&self, net: &mut Network, weather: &mut Weather) {
        let state = &mut *self.shared.state.borrow_mut();
        std::mem::swap(net, &mut state.net);
        std::mem::swap(weather, &mut state.weather);
        state.has_network = !state.has_network;
    }

    /// Tells it what such a world has done.
    pub(crate) fn catch_up(&self, now: Duration, thaws_at: Duration, knocks: impl Iterator<Item = WireId>) {
        let state = &mut *self.shared.state.borrow_mut();
        (state.now, state.thaws_at) = (state.now.max(now), thaws_at);
        for wire in knocks {
            state.doors[usize::from(state.net.worker(wire).expect("it was dialled from outside"))]
                .knock(wire);
        }
    }
}

impl Program {
    /// Returns what the process's main thread does each tick.
    pub(super) fn start(mut self) -> impl FnMut(&mut State) {
        let (Machine { shared, switchboard: node }, clock) = (self.machine, NodeClock::start(self.drift));
        for (index, (core, mailbox)) in self.workers.into_iter().enumerate() {
            let platform =
                Simulated::start(shared.clone(), index, clock, node.clone(), mailbox, self.rng.fork());
            spawn_local(run_worker(shared.clone(), index, core, platform));
        }
        let timekeeper = node.clone();
        spawn_local(async move { unless_stalled(&shared, None, timekeeper.keep_time(&clock)).await });
        let mut requests = node.requests();
        move |state| {
            state.doors.iter_mut().for_each(|door| door.turn_away(&mut state.net, state.now));
            if state.thaws_at <= state.now {
                node.with_node(|node| state.weather.deliver(node, clock.now()));
                while let Ok(request) = requests.try_recv() {
                    node.with_node(|node| state.weather.answer(node, clock.now(), request));
                }
            }
        }
    }

    /// Without a carrier.
    pub(crate) async fn run_alone(self) {
        let shared = self.machine.shared.clone();
        let mut tend = self.start();
        loop {
            shared.with(&mut tend);
            tokio::time::sleep(TICK).await;
        }
    }
}

async fn run_worker(shared: Rc<Shared>, index: usize, core: Worker, platform: Simulated) {
    let mut event_loop = EventLoop::new(core, platform);
    while !event_loop.core().is_finished() {
        unless_stalled(&shared, Some(index), event_loop.turn()).await;
        shared.with(|state| {
            state.censuses[index] = Census::of_worker(event_loop.core());
            state.largest_buffer = state.largest_buffer.max(event_loop.largest_buffer());
        });
    }
}

/// A stalled worker or a frozen process is not polled, whatever wakes it.
async fn unless_stalled(shared: &Shared, worker: Option<usize>, work: impl Future<Output = ()>) {
    let mut work = pin!(work);
    let is_stalled = |state: &mut State| {
        state.now < state.thaws_at
            || worker.is_some_and(|index| state.now < state.weather.stalled_until[index])
    };
    let mut poll = |cx: &mut Context<'_>| match shared.with(is_stalled) {
        true => Poll::Ready(false),
        false => work.as_mut().poll(cx).map(|()| true),
    };
    while !poll_fn(&mut poll).await {
        tokio::time::sleep(TICK).await;
    }
}
