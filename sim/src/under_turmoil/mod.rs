//! The `turmoil` tier: the production event loops, switchboard and cores on one turmoil host, and the world on
//! another, with every byte between them crossing turmoil's TCP.

mod carrier;
mod platform;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::{Duration, SystemTime};

use pgshoal::{Clock, EventLoop, Switchboard};
use pgshoal_core::Worker;
use platform::{Door, NodeClock, Simulated, Stream};
use tokio::sync::Notify;
use tokio::task::spawn_local;

use crate::network::{Network, Side, WireId};
use crate::pooler::{Census, start_node};
use crate::scenario::Scenario;
use crate::world::{Outcome, World};

const TICK: Duration = Duration::from_millis(1);
/// turmoil panics when a backlog overflows, and mishandles a full window. `Network` enforces the real one.
const TCP_CAPACITY: usize = 1 << 20;

/// What the two hosts have in common. All of it runs on one thread.
struct Shared {
    state: RefCell<State>,
    /// By side: it has something new to send or to read.
    stirred: [Notify; 2],
}

struct State {
    net: Network,
    world: World,
    /// Within a tick either host may be ahead. This never goes back.
    now: Duration,
    /// The wakers of the pooler's sockets.
    wakers: BTreeMap<WireId, Waker>,
    doors: Vec<Door>,
    /// By worker, as of its last turn.
    censuses: Vec<Census>,
}

impl Shared {
    /// Runs `act`, and then wakes whomever it concerns.
    fn with<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state.borrow_mut();
        state.now = state.now.max(turmoil::elapsed());
        let result = act(state);
        while let Some(wire) = state.net.poll_woken(Side::Pooler) {
            state.wakers.remove(&wire).into_iter().for_each(Waker::wake);
        }
        result
    }

    fn stir(&self, side: Side) {
        self.stirred[side as usize].notify_one();
    }
}

pub(crate) fn run(scenario: &Scenario, record: bool) -> Outcome {
    let (world, net) = World::new(scenario, record);
    let (node, cores) = start_node(&scenario.config, scenario.workers, &mut scenario.pooler_rng());
    let (switchboard, mailboxes) = Switchboard::new(node, cores.len());
    let switchboard = Rc::new(switchboard);
    let (doors, censuses) = cores.iter().map(|core| (Door::default(), Census::of_worker(core))).unzip();
    let state =
        RefCell::new(State { net, world, now: Duration::ZERO, wakers: BTreeMap::new(), doors, censuses });
    let shared = Rc::new(Shared { state, stirred: Default::default() });

    let mut sim = turmoil::Builder::new()
        .rng_seed(scenario.seed)
        .epoch(SystemTime::UNIX_EPOCH)
        .tick_duration(TICK)
        .min_message_latency(Duration::ZERO)
        .max_message_latency(TICK)
        .fail_rate(0.0)
        .tcp_capacity(TCP_CAPACITY)
        .simulation_duration(Duration::MAX)
        .enable_random_order()
        .build();
    let (host, node, drift, mut rng) =
        (shared.clone(), switchboard.clone(), scenario.drift, scenario.pooler_rng().fork());
    sim.client(carrier::host_name(Side::Pooler), async move {
        let clock = NodeClock::start(drift);
        for (index, (core, mailbox)) in cores.into_iter().zip(mailboxes).enumerate() {
            let platform = Simulated::start(host.clone(), index, clock, node.clone(), mailbox, rng.fork());
            spawn_local(run_worker(host.clone(), index, core, platform));
        }
        let timekeeper = node.clone();
        spawn_local(async move { timekeeper.keep_time(&clock).await });
        let mut requests = node.requests();
        carrier::run(host, Side::Pooler, |state| {
            let weather = &mut state.world.weather;
            node.with_node(|node| weather.deliver(node, clock.now()));
            while let Ok(request) = requests.try_recv() {
                node.with_node(|node| weather.answer(node, clock.now(), request));
            }
            state.doors.iter_mut().for_each(|door| door.turn_away(&mut state.net, state.now));
        })
        .await
    });
    let (host, node) = (shared.clone(), switchboard.clone());
    sim.client(
        carrier::host_name(Side::Far),
        carrier::run(host, Side::Far, move |state| {
            state.world.step(&mut state.net, state.now);
            if state.world.wants_census() {
                state.world.judge_census(&state.net, state.now, &census(&node, &state.censuses));
            }
        }),
    );

    let panic = crate::panics::catch(|| {
        while !shared.state.borrow().world.is_over() {
            sim.step().expect("the hosts run until they are stopped");
        }
    });
    let state = &mut *shared.state.borrow_mut();
    // After a panic the node's lock may be poisoned.
    let marks =
        if panic.is_none() { census(&switchboard, &state.censuses).marks } else { Default::default() };
    state.world.finish(&state.net, state.now, panic, marks)
}

fn census(switchboard: &Switchboard<Stream>, workers: &[Census]) -> Census {
    workers.iter().fold(switchboard.with_node(|node| Census::of_node(node)), Census::with_worker)
}

async fn run_worker(shared: Rc<Shared>, index: usize, core: Worker, platform: Simulated) {
    let mut event_loop = EventLoop::new(core, platform);
    while !event_loop.core().is_finished() {
        unless_stalled(&shared, index, event_loop.turn()).await;
        shared.with(|state| {
            state.censuses[index] = Census::of_worker(event_loop.core());
            state.world.judge_buffer(state.now, event_loop.largest_buffer());
        });
    }
}

/// A stalled worker is not polled, whatever wakes it.
async fn unless_stalled(shared: &Shared, index: usize, turn: impl Future<Output = ()>) {
    let mut turn = pin!(turn);
    loop {
        let stall = poll_fn(|cx| {
            match shared.with(|state| state.world.weather.stalled_until[index].saturating_sub(state.now)) {
                Duration::ZERO => turn.as_mut().poll(cx).map(|()| None),
                rest => Poll::Ready(Some(rest)),
            }
        });
        match stall.await {
            Some(rest) => tokio::time::sleep(rest).await,
            None => return,
        }
    }
}
