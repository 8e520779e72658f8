//! Runs the world's processes, on the event queue or each as a turmoil host with the production event loops.

use std::cell::Cell;
use std::time::Duration;

use super::process::{Life, Process};
use super::world::World;
use crate::cores::{MAX_STEPS_PER_INSTANT, Shell};
use crate::network::Network;
use crate::pooler::Weather;
use crate::under_turmoil::{Machine, build_sim};
use crate::world::Outcome;

pub(super) fn run_cores(mut world: World) -> Outcome {
    let mut shells: Vec<Option<Shell>> = Vec::new();
    let (mut now, mut steps) = (Duration::ZERO, 0);
    let panic = crate::panics::catch(|| {
        while !world.is_over() {
            world.step(now);
            let start = |it: &mut Process| Some(Shell::new(&it.config, it.workers, it.drift, it.rng.fork()));
            shells.extend(world.processes[shells.len()..].iter_mut().map(start));
            let mut next = world.next_deadline();
            for (process, shell) in world.processes.iter_mut().zip(&mut shells) {
                if process.due <= now {
                    run_shell(process, shell, now);
                }
                if let Some(shell) = shell.as_ref().filter(|_| world.wants_census) {
                    process.census = shell.census();
                }
                next = next.min(process.due);
            }
            steps = if next > now { 0 } else { steps + 1 };
            assert!(steps < MAX_STEPS_PER_INSTANT, "the pooler is spinning");
            now = next.max(now);
        }
    });
    world.finish(now, panic)
}

fn run_shell(process: &mut Process, slot: &mut Option<Shell>, now: Duration) {
    if let Some(shell) = slot {
        if process.is_alive() && process.thaws_at <= now {
            process.knocks.clear();
            shell.step(&mut process.net, now - process.born, &mut process.weather);
        }
        if process.life != Life::Running {
            process.census = shell.census();
        }
        if process.life == Life::Stopping && process.census.is_finished {
            process.end(now, Life::Exited);
        }
    }
    slot.take_if(|_| !process.is_alive());
    process.schedule(now, slot.as_ref().and_then(|shell| shell.next_deadline(&process.weather)));
}

pub(super) fn run_turmoil(mut world: World) -> Outcome {
    let mut machines: Vec<Option<Machine>> = Vec::new();
    let mut sim = build_sim(world.scenario.seed);
    let panic = crate::panics::catch(|| {
        while !world.is_over() {
            let now = sim.elapsed();
            world.step(now);
            for (index, process) in world.processes.iter_mut().enumerate() {
                if index == machines.len() {
                    machines.push(Some(boot(&mut sim, index, process)));
                }
                if machines[index].take_if(|_| !process.is_alive()).is_some() {
                    sim.crash(host_name(index));
                }
                machines[index].iter().for_each(|machine| lend(machine, process, now));
            }
            sim.step().expect("the hosts run until they are stopped");
            let later = sim.elapsed();
            for (process, machine) in world.processes.iter_mut().zip(&machines) {
                process.due = later;
                let Some(machine) = machine else { continue };
                machine.swap(&mut process.net, &mut process.weather);
                process.census = machine.census();
                if process.life == Life::Stopping && process.census.is_finished {
                    process.end(later, Life::Exited);
                }
            }
        }
    });
    world.finish(sim.elapsed(), panic)
}

fn host_name(index: usize) -> String {
    format!("process-{index}")
}

/// A machine has its process's network and weather only while it runs, and blank ones in between.
fn boot(sim: &mut turmoil::Sim<'_>, index: usize, process: &mut Process) -> Machine {
    let blank = Network::new(process.net.conditions.clone(), process.rng.fork());
    let net = std::mem::replace(&mut process.net, blank);
    let weather = std::mem::replace(&mut process.weather, Weather::calm(0));
    let (machine, program) = Machine::new(&process.config, process.drift, process.rng.fork(), net, weather);
    machine.swap(&mut process.net, &mut process.weather);
    let program = Cell::new(Some(program));
    sim.host(host_name(index), move || {
        let program = program.take().expect("a host is started once");
        async move {
            program.run_alone().await;
            Ok(())
        }
    });
    machine
}

fn lend(machine: &Machine, process: &mut Process, now: Duration) {
    machine.swap(&mut process.net, &mut process.weather);
    machine.catch_up(now - process.born, process.thaws_at - process.born, process.knocks.drain(..));
}
