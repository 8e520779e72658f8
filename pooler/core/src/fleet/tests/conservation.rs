//! Whatever happens, the servers of a fleet add up to no more than its limit.

use std::collections::BTreeSet;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestError, TestRunner};

use super::host::Host;
use super::world::{Weather, World};
use super::{A_WHILE, config, millis, pool_scope};
use crate::config::Config;
use crate::fleet::PeerId;
use crate::fleet::line::floor_of;
use crate::fleet::plan::Plan;

const TIMEOUT: Duration = Duration::from_secs(1);
const MOST_NODES: PeerId = 5;

#[derive(Debug, Clone)]
enum Act {
    /// Clients, and their longest transaction in milliseconds.
    Load(u32, u64),
    /// One node is busy, and the others idle.
    Focus,
    Cut(PeerId),
    Isolate,
    Heal,
    Storm(Weather),
    Freeze(u64),
    Crash,
    ShutDown,
    /// With the rate of its clock.
    Restart(f64),
    /// Every node is told that this one is dead, if it is.
    Reclaim,
    Reload,
    ReloadAll,
    Limit(u32),
    Add,
    Remove,
}

#[derive(Debug, Clone)]
struct Script {
    nodes: PeerId,
    limit: u32,
    has_timeout: bool,
    seed: u8,
    /// What happens to whom, and the milliseconds that pass after it.
    steps: Vec<(Act, PeerId, u64)>,
}

fn scripts() -> impl Strategy<Value = Script> {
    let chance = || select(&[0.0, 0.05, 0.3][..]);
    let weather = (chance(), chance(), chance(), select(&[20, 300, 1500][..])).prop_map(
        |(lost, late, repeated, delay)| Weather { lost, late, repeated, longest_delay: millis(delay) },
    );
    let limit = || prop_oneof![1..8_u32, 8..60_u32, 8..60_u32];
    let act = prop_oneof![
        6 => (select(&[0, 1, 5, 100, 100][..]), select(&[10, 10, 200, 3000][..]))
            .prop_map(|(clients, longest)| Act::Load(clients, longest)),
        4 => Just(Act::Focus),
        2 => (1..=MOST_NODES).prop_map(Act::Cut),
        1 => Just(Act::Isolate),
        2 => Just(Act::Heal),
        2 => weather.prop_map(Act::Storm),
        2 => (0..2000_u64).prop_map(Act::Freeze),
        1 => select(&[Act::Crash, Act::ShutDown][..]),
        4 => (0.9..1.1).prop_map(Act::Restart),
        1 => Just(Act::Reclaim),
        2 => Just(Act::Reload),
        2 => Just(Act::ReloadAll),
        1 => limit().prop_map(Act::Limit),
        2 => select(&[Act::Add, Act::Add, Act::Remove][..]),
    ];
    let steps = vec((act, 1..=MOST_NODES, select(&[0, 3, 30, 150, 600, 1300][..])), 0..50);
    (2..=4 as PeerId, limit(), proptest::bool::weighted(0.8), any::<u8>(), steps).prop_map(
        |(nodes, limit, has_timeout, seed, steps)| Script { nodes, limit, has_timeout, seed, steps },
    )
}

struct Run {
    world: World,
    /// What a node gets when it starts or reloads.
    members: BTreeSet<PeerId>,
    limit: u32,
    timeout: Option<Duration>,
    /// The largest limit since all nodes were last done with a change.
    bound: u32,
}

impl Run {
    fn config(&self) -> Config {
        Config { peer_loss_timeout: self.timeout, ..config(self.members.iter().copied(), self.limit) }
    }

    fn reload(&mut self, id: PeerId) {
        if self.world.hosts.get(&id).is_some_and(|host| host.frozen_until <= self.world.now) {
            self.world.reload(id, &self.config());
        }
    }

    /// A node starts only when all list it, and is stopped before any removes it.
    fn act(&mut self, act: &Act, id: PeerId) {
        let (config, world) = (self.config(), &mut self.world);
        let running: Vec<_> = world.hosts.keys().copied().collect();
        let is_listed = |host: &Host| host.fleet.config.peers.contains_key(&id);
        match *act {
            Act::Cut(to) => _ = world.cuts.insert((id, to)),
            Act::Isolate => world.isolate(id),
            Act::Heal => (world.cuts, world.weather) = Default::default(),
            Act::Storm(weather) => world.weather = weather,
            Act::Restart(rate) if self.members.contains(&id) && world.hosts.values().all(is_listed) => {
                world.start(id, &config);
                world.host(id).rate = rate;
                world.set_clients(id, 100);
            }
            Act::Reclaim if !running.contains(&id) => {
                running.iter().for_each(|&at| _ = world.reclaim(at, id))
            }
            Act::Reload => self.reload(id),
            Act::ReloadAll => running.into_iter().for_each(|id| self.reload(id)),
            Act::Limit(limit) => (self.limit, self.bound) = (limit, self.bound.max(limit)),
            Act::Add => self.members.extend((1..=MOST_NODES).find(|id| !config.peers.contains_key(id))),
            Act::Remove if self.members.len() > 2 => {
                running.contains(&id).then(|| world.shut_down(id));
                self.members.remove(&id);
            }
            _ if !running.contains(&id) => {}
            Act::Load(clients, longest) => {
                world.pool(id).longest_transaction = millis(longest);
                world.set_clients(id, clients);
            }
            Act::Focus => {
                running.iter().for_each(|&at| world.set_clients(at, if at == id { 100 } else { 0 }))
            }
            Act::Freeze(span) => world.host(id).frozen_until = world.now + millis(span),
            Act::Crash => world.crash(id),
            Act::ShutDown => world.shut_down(id),
            Act::Restart(_) | Act::Reclaim | Act::Remove => {}
        }
    }

    fn pass(&mut self, span: Duration) {
        let (plan, bound) =
            (Plan::of(&Config { peer_id: *self.members.first().unwrap(), ..self.config() }), &mut self.bound);
        self.world.watch(span, |world| {
            if world.hosts.values().all(|host| matches!(&host.fleet.plans[..], [only] if **only == plan)) {
                *bound = self.limit;
            }
            self.timeout.inspect(|&timeout| excuse_silent_nodes(world, timeout));
            let counted = |(&id, host): (&PeerId, &Host)| {
                let servers = host.pools[0].servers.iter().filter(|server| !server.is_excused);
                (servers.count() as u32).saturating_sub(floor_of_newcomer(world, id, *bound))
            };
            let sum: u32 = world.hosts.iter().map(counted).sum();
            assert!(sum <= *bound, "{:?} at {:?} pass {bound}", world.open(), world.now);
        });
    }
}

/// What a node holds above its share when it has been silent for the timeout, if it could not close that since.
fn excuse_silent_nodes(world: &mut World, timeout: Duration) {
    let now = world.now;
    let silent = world.hosts.values().flat_map(|host| {
        let peers = host.fleet.peers.iter();
        peers.filter(|(_, peer)| host.clock(now) - peer.borrower.contact.heard >= timeout).map(|(&id, _)| id)
    });
    for id in silent.collect::<Vec<_>>() {
        let Some(Host { fleet, pools, .. }) = world.hosts.get_mut(&id) else { continue };
        let (scope, servers) = (pool_scope("shop"), &mut pools[0].servers);
        let lent = fleet.lines.get(&scope).map_or(0, |line| line.lent_in_all());
        let above = servers.len().saturating_sub(fleet.home(&scope).saturating_sub(lent) as usize);
        servers.sort_by_key(|server| (!server.is_excused, server.began));
        servers
            .iter_mut()
            .take(above)
            .for_each(|server| server.is_excused |= server.began + timeout / 4 <= now);
    }
}

/// A node that starts cannot know whether the others have yet made room for it.
fn floor_of_newcomer(world: &World, id: PeerId, limit: u32) -> u32 {
    let mut plans = world.hosts.values().flat_map(|host| &host.fleet.plans);
    let members = world.hosts[&id].fleet.plans.iter().map(|plan| plan.members.len()).min().unwrap();
    if plans.any(|plan| !plan.members.contains(&id)) { floor_of(limit.div_ceil(members as u32)) } else { 0 }
}

fn play(script: &Script) -> Run {
    let Script { nodes, limit, has_timeout, seed, .. } = *script;
    let mut world = World::empty(vec![vec![pool_scope("shop")]], seed);
    world.pace = millis(10);
    let timeout = has_timeout.then_some(TIMEOUT);
    let mut run = Run { world, members: (1..=nodes).collect(), limit, timeout, bound: limit };
    (1..=nodes).for_each(|id| run.act(&Act::Restart(1.0), id));
    for (act, id, pause) in &script.steps {
        run.act(act, *id);
        run.pass(millis(*pause));
    }
    run
}

/// When the faults end, nothing has leaked: all that is not another node's floor goes to the one that is busy.
fn assert_recovery(mut run: Run) {
    run.act(&Act::Heal, 0);
    run.world.hosts.values_mut().for_each(|host| host.pools[0].longest_transaction = millis(10));
    run.pass(A_WHILE);
    run.act(&Act::ReloadAll, 0);
    for id in 1..=MOST_NODES {
        if !run.world.hosts.contains_key(&id) {
            run.act(&Act::Restart(1.0), id);
        }
        run.act(&Act::Reclaim, id);
    }
    run.act(&Act::Focus, *run.members.first().unwrap());
    run.pass(if run.timeout.is_some() { A_WHILE * 2 } else { A_WHILE * 5 });
    let plan = Plan::of(&Config { peer_id: *run.members.first().unwrap(), ..run.config() });
    let shares = plan.shares(&pool_scope("shop")).unwrap();
    let floors: u32 = run.members.iter().skip(1).map(|&id| floor_of(shares.of(id))).sum();
    assert_eq!(run.world.open()[0], run.limit - floors, "{:?}", run.world.open());
}

fn search(cases: u32, max_shrink_iters: u32) -> Result<(), TestError<Script>> {
    let config =
        ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
    TestRunner::new(ProptestConfig { cases, max_shrink_iters, ..config }).run(&scripts(), |script| {
        assert_recovery(play(&script));
        Ok(())
    })
}

#[test]
fn permits_are_conserved_through_every_fault_and_change() {
    search(32, 300).unwrap_or_else(|error| panic!("{error}"));
}

#[test]
#[ignore = "it takes a minute, or as long as PROPTEST_CASES asks"]
fn permits_are_conserved_in_many_more_runs() {
    search(ProptestConfig::default().cases, 300).unwrap_or_else(|error| panic!("{error}"));
}

#[cfg(feature = "mutants")]
#[test]
#[ignore = "it tests the search"]
fn the_search_finds_planted_bugs() {
    use crate::Mutant::*;

    for mutant in [
        RoundSharesUp,
        RecallWithoutWaiting,
        LendTheFloor,
        LendWhatIsOpen,
        HandBackWhatIsOpen,
        ForgetLoansAtStart,
        UseLapsedLoan,
        ReclaimEarly,
        GrowBeforePeersShrink,
        IgnorePlansOfPeers,
        AcknowledgeBeforeShrinking,
    ] {
        mutant.plant();
        assert!(search(100, 0).is_err(), "{mutant:?} is missed");
    }
}
