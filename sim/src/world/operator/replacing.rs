//! Starting a process with `-R`. The operator goes on as soon as it is in charge, while the old one still works.

use std::time::Duration;

use super::tasks::{Order, Step};
use super::{Answer, Operator, State};
use crate::network::{Network, Side};
use crate::rng::Rng;
use crate::scenario::{Climate, Scenario, micros};
use crate::succession::{Death, Newcomer};
use crate::world::checks::Moment;
use crate::world::{Cue, World};

/// How often the operator looks for an awkward moment, and how long apart.
const LURKS: u32 = 200;
const LURK: Duration = Duration::from_micros(500);

/// One hand-over or a chain of them: alone, or anywhere in the steps of another task.
pub(super) fn plan(rng: &mut Rng, scenario: &Scenario, mut steps: Vec<Step>) -> Vec<Step> {
    match rng.below(10) {
        0..4 => steps.clear(),
        4 => {
            let name = Some(rng.pick(&scenario.databases).clone());
            steps = vec![Step::Give(Order::Kill(name.clone())), Step::Give(Order::Resume(name))];
        }
        _ => {}
    }
    let mut chain = vec![Step::Replace];
    while rng.chance(0.3) {
        let longest = *rng.pick(&[1, 500, 5000]);
        chain.extend([Step::Wait(rng.duration(&micros(0..longest))), Step::Replace]);
    }
    let place = rng.below(steps.len().max(1) as u64) as usize;
    steps.splice(place..place, chain);
    if place == 0 && rng.chance(if scenario.climate == Climate::Faulty { 0.3 } else { 0.8 }) {
        steps.insert(
            0,
            Step::Lurk(*rng.pick(&[Moment::LongQuery, Moment::LongQuery, Moment::FullWindow]), LURKS),
        );
    }
    if scenario.themes.rivalry {
        let first = steps.iter().position(|step| matches!(step, Step::Replace)).expect("the chain has one");
        steps.insert(first, Step::Lurk(Moment::BusyPin, LURKS));
    }
    steps
}

impl World {
    pub(super) fn lurk(
        &self,
        operator: &mut Operator,
        net: &Network,
        now: Duration,
        moment: Moment,
        looks: u32,
    ) {
        if looks > 0
            && now < self.scenario.duration
            && !self.judge.is_moment(net, now.saturating_sub(LURK), moment)
        {
            operator.steps.push_front(Step::Lurk(moment, looks - 1));
            operator.state = State::Resting(now + LURK);
        }
    }

    /// With a changed file it counts as a reload, and a `RELOAD` afterwards stands in for the answer.
    pub(super) fn replace_process(&mut self, operator: &mut Operator, net: &mut Network, now: Duration) {
        // A death costs it its console, and in a shutdown it gets no other with which to end its pause.
        let must_stay = self.scenario.signal.is_some()
            && operator.steps.iter().any(|step| matches!(step, Step::Give(Order::Resume(_))));
        let rng = &mut operator.rng;
        let death =
            (self.scenario.climate == Climate::Faulty && rng.chance(0.3) && !must_stay).then(|| Death {
                of_old_process: rng.chance(0.25),
                frames: rng.range(1..24),
                after: rng.duration(&micros(0..30_000)),
            });
        let order = (death.is_none() && rng.chance(0.25)).then(|| self.revise_file(operator));
        if let Some(order) = &order {
            self.write_file(order);
            self.judge.operator_orders(now, order, false);
        }
        // Or it could not tell what had become of an order.
        if let Some(console) = operator.console.take_if(|_| death.is_some()) {
            net.close(now, console.wire, Side::Far);
        }
        let config = match self.scenario.ini {
            Some(_) => operator.config.clone().with_access(self.scenario.access()),
            None => operator.config.clone(),
        };
        let workers = if config.workers > 0 { config.workers } else { *operator.rng.pick(&[1, 2, 2, 3, 4]) };
        let start_up = operator.rng.duration(&micros(0..1500));
        self.judge.replacement_starts(now, workers);
        self.weather.succession.wanted = Some(Box::new(Newcomer { config, workers, start_up, death }));
        self.weather.succession.is_open = true;
        (operator.state, operator.last_answer) = (State::Replacing(order), Answer::default());
    }

    /// After each step of the processes.
    pub(crate) fn follow_processes(&mut self, net: &Network, now: Duration) {
        for news in std::mem::take(&mut self.weather.succession.news) {
            self.judge.hears_of_processes(net, now, news);
        }
        let is_waiting = self.operator.as_ref().is_some_and(|it| matches!(it.state, State::Replacing(_)));
        if is_waiting && !self.weather.succession.is_open {
            self.cue(now, Cue::Operate);
        }
    }

    /// A process that has been replaced takes no orders. Its console moves once it has said so.
    pub(super) fn must_repeat(&self, answer: &Answer) -> bool {
        let is_too_late = |(_, text): &(_, String)| text.ends_with("give the command again");
        answer.error.as_ref().is_some_and(is_too_late) && self.judge.was_replaced_since(Duration::ZERO)
    }
}
