//! The `turmoil` tier: the production event loops, switchboard and cores on one turmoil host, and the world on
//! another, with every byte between them crossing turmoil's TCP.

mod carrier;
mod machine;
mod platform;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::task::Waker;
use std::time::{Duration, SystemTime};

pub(crate) use machine::Machine;
use platform::Door;
use tokio::sync::Notify;

use crate::network::{Network, Side, WireId};
use crate::pooler::{Census, Weather};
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
    weather: Weather,
    /// Within a tick either host may be ahead. This never goes back.
    now: Duration,
    /// The wakers of the pooler's sockets.
    wakers: BTreeMap<WireId, Waker>,
    doors: Vec<Door>,
    /// By worker, as of its last turn.
    censuses: Vec<Census>,
    /// The most that was buffered for one connection since this was last cleared.
    largest_buffer: usize,
    /// Nothing of the process runs before this.
    thaws_at: Duration,
    /// Otherwise a fleet's world has it, and has left a blank one.
    has_network: bool,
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

pub(crate) fn build_sim<'a>(seed: u64) -> turmoil::Sim<'a> {
    turmoil::Builder::new()
        .rng_seed(seed)
        .epoch(SystemTime::UNIX_EPOCH)
        .tick_duration(TICK)
        .min_message_latency(Duration::ZERO)
        .max_message_latency(TICK)
        .fail_rate(0.0)
        .tcp_capacity(TCP_CAPACITY)
        .simulation_duration(Duration::MAX)
        .enable_random_order()
        .build()
}

pub(crate) fn run(scenario: &Scenario, record: bool) -> Outcome {
    let (mut world, net) = World::new(scenario, record);
    let weather = std::mem::replace(&mut world.weather, Weather::calm(0));
    let (machine, program) =
        Machine::new(&scenario.config, scenario.drift, scenario.pooler_rng(), net, weather);
    let (shared, world) = (machine.shared.clone(), Rc::new(RefCell::new(world)));

    let mut sim = build_sim(scenario.seed);
    let host = shared.clone();
    sim.client(carrier::host_name(Side::Pooler), async move {
        carrier::run(host, Side::Pooler, program.start()).await
    });
    let (far_world, far_machine) = (world.clone(), machine.clone());
    sim.client(
        carrier::host_name(Side::Far),
        carrier::run(shared.clone(), Side::Far, move |state| {
            let world = &mut *far_world.borrow_mut();
            std::mem::swap(&mut world.weather, &mut state.weather);
            world.judge_buffer(state.now, std::mem::take(&mut state.largest_buffer));
            world.step(&mut state.net, state.now);
            if world.wants_census() {
                world.judge_census(&state.net, state.now, &far_machine.census_with(&state.censuses));
            }
            std::mem::swap(&mut world.weather, &mut state.weather);
        }),
    );

    let panic = crate::panics::catch(|| {
        while !world.borrow().is_over() {
            sim.step().expect("the hosts run until they are stopped");
        }
    });
    // After a panic the node's lock may be poisoned.
    let marks = if panic.is_none() { machine.census().marks } else { Default::default() };
    let state = shared.state.borrow();
    world.borrow_mut().finish(&state.net, state.now, panic, marks)
}
