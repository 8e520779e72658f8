//! Somebody who pauses, kills, reloads and looks while the clients work, through the console and by signals.
//!
//! The operator gives one order at a time, and sits on the pooler's machine, so no fault cuts its connection.
//! The judge thus always learns whether an order took effect.

mod console;
mod replacing;
mod tasks;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

pub(super) use console::Answer;
use console::{Console, Heard};
use pgshoal_core::Command;
use pgshoal_core::config::Config;
pub(super) use tasks::Order;
use tasks::Step;

use super::{Cue, World};
use crate::network::{Network, Side, WireId};
use crate::rng::Rng;
use crate::scenario::{Scenario, Task, micros};
use crate::wire;

const GLANCE: Duration = Duration::from_millis(1);
/// A cancel may overtake the command that it is meant for, so it is repeated.
const INSISTENCE: Duration = Duration::from_millis(20);
/// Far above any fault and any client's work.
const LONGEST_ANSWER: Duration = Duration::from_secs(20);
/// What the PROXY headers of clients give as their port.
const FALSE_PORTS: [u32; 2] = [257, 50_000];

pub(super) struct Operator {
    /// Earliest first.
    tasks: VecDeque<Task>,
    steps: VecDeque<Step>,
    state: State,
    console: Option<Console>,
    rng: Rng,
    /// What it last wrote to the file, unless that is broken.
    config: Config,
    last_answer: Answer,
    wake_at: Option<Duration>,
    has_summed_up: bool,
}

enum State {
    Free,
    Resting(Duration),
    /// A signal has no answer, so once it is delivered a SHOW, which passes every worker, stands in for one.
    Signalling(Order),
    /// With the reload that it amounts to.
    Replacing(Option<Order>),
    Asking {
        order: Order,
        is_signal: bool,
        since: Duration,
        patient_until: Duration,
    },
    Gone,
}

impl Operator {
    pub(super) fn new(scenario: &Scenario) -> Option<Box<Self>> {
        Some(Box::new(Self {
            rng: Rng::new(!scenario.tasks.first()?.seed),
            tasks: scenario.tasks.iter().cloned().collect(),
            steps: VecDeque::new(),
            state: State::Free,
            console: None,
            config: scenario.config.clone(),
            last_answer: Answer::default(),
            wake_at: None,
            has_summed_up: false,
        }))
    }

    pub(super) fn wire(&self) -> Option<WireId> {
        self.console.as_ref().map(|console| console.wire)
    }

    fn worker(&mut self, scenario: &Scenario) -> u16 {
        self.rng.below(scenario.workers.into()) as u16
    }

    /// A client's port is its number.
    fn pick_client(&mut self) -> Option<Order> {
        let is_true =
            |address, port| !matches!(address, "unix" | "127.0.0.1") && !FALSE_PORTS.contains(&port);
        let clients: Vec<_> = (self.last_answer.select(["addr", "port", "id"]))
            .filter_map(|[address, port, id]| Some((address, port.parse().ok()?, id.parse().ok()?)))
            .filter(|&(address, port, _)| is_true(address, port))
            .collect();
        let &(_, client, id) = (!clients.is_empty()).then(|| self.rng.pick(&clients))?;
        Some(if self.rng.chance(0.4) {
            Order::KillClient(client, id)
        } else {
            Order::CancelClient(client, id)
        })
    }
}

impl World {
    pub(super) fn operate(&mut self, net: &mut Network, now: Duration) {
        let Some(mut operator) = self.operator.take() else { return };
        self.listen_to_console(&mut operator, net, now);
        let wake_at = self.advance_operator(&mut operator, net, now);
        if let Some(time) = wake_at.filter(|_| std::mem::replace(&mut operator.wake_at, wake_at) != wake_at) {
            self.cue(time, Cue::Operate);
        }
        match operator.state {
            State::Gone => operator.wire().into_iter().for_each(|wire| net.close(now, wire, Side::Far)),
            _ => self.operator = Some(operator),
        }
    }

    fn listen_to_console(&mut self, operator: &mut Operator, net: &mut Network, now: Duration) {
        while let Some(heard) = operator.console.as_mut().and_then(|it| it.poll(net, &mut self.buffer)) {
            match (heard, std::mem::replace(&mut operator.state, State::Free)) {
                (Heard::Greeting, state) => operator.state = state,
                (Heard::Answer(answer), State::Asking { order, .. }) if self.must_repeat(&answer) => {
                    self.ask(operator, net, now, order, false)
                }
                (Heard::Answer(answer), State::Asking { order, is_signal, .. }) => {
                    self.judge.operator_hears(net, now, &order, is_signal, &answer);
                    operator.last_answer = answer;
                }
                (Heard::Answer(_), _) => self.judge.console_fails(now, "answered what nobody had asked"),
                (Heard::End(error), _) => {
                    let Console { wire, is_greeted, .. } = operator.console.take().expect("it was read");
                    net.close(now, wire, Side::Far);
                    if !self.judge.operator_loses_console(now, is_greeted, error) {
                        operator.state = State::Gone;
                    }
                }
            }
        }
    }

    /// Returns when it wants to look again, unless only an answer can move it.
    fn advance_operator(
        &mut self,
        operator: &mut Operator,
        net: &mut Network,
        now: Duration,
    ) -> Option<Duration> {
        loop {
            match &mut operator.state {
                State::Gone => return None,
                &mut State::Resting(until) if until > now => return Some(until),
                State::Resting(_) => operator.state = State::Free,
                State::Signalling(_) if !self.weather.signals.is_empty() => return Some(now + GLANCE),
                State::Signalling(order) => {
                    let order = order.clone();
                    self.ask(operator, net, now, order, true);
                }
                State::Replacing(_) if self.weather.succession.is_open => return None,
                State::Replacing(order) => match order.take() {
                    Some(order) => self.ask(operator, net, now, order, false),
                    None => operator.state = State::Free,
                },
                &mut State::Asking { patient_until, .. } if patient_until > now => {
                    return Some(patient_until);
                }
                State::Asking { since, .. } if now >= *since + LONGEST_ANSWER => {
                    self.judge.console_fails(now, "did not answer");
                    return None;
                }
                State::Asking { order, patient_until, .. } => {
                    *patient_until = now + INSISTENCE;
                    let may_resume = matches!(order, Order::Pause(None));
                    self.give_up(operator, net, now, may_resume);
                }
                State::Free => match &operator.console {
                    None => {
                        let worker = operator.worker(&self.scenario);
                        operator.console = Some(Console::connect(net, now, worker, operator.rng.fork()));
                    }
                    Some(console) if !console.is_greeted => return None,
                    _ if !operator.steps.is_empty() => self.take_step(operator, net, now),
                    _ => self.choose_task(operator, now),
                },
            }
        }
    }

    fn choose_task(&mut self, operator: &mut Operator, now: Duration) {
        self.judge.operator_rests(now);
        let next = operator.tasks.front().map_or(self.scenario.duration, |task| task.at);
        if now < next {
            operator.state = State::Resting(next);
        } else if let Some(task) = operator.tasks.pop_front().filter(|_| now < self.scenario.duration) {
            operator.rng = Rng::new(task.seed);
            let steps = tasks::plan(&mut operator.rng, &self.scenario);
            operator.steps =
                if task.replaces { replacing::plan(&mut operator.rng, &self.scenario, steps) } else { steps }
                    .into();
        } else if self.scenario.restore_databases(&mut operator.config) {
            let file = (Rc::new(operator.config.clone()), "all databases are back".into());
            operator.steps.push_back(Step::Give(Order::Reload(Some(file))));
        } else if !std::mem::replace(&mut operator.has_summed_up, true) {
            operator.steps.push_back(Step::Give(Order::Show("STATS")));
        } else {
            operator.state = State::Gone;
        }
    }

    fn take_step(&mut self, operator: &mut Operator, net: &mut Network, now: Duration) {
        let order = match operator.steps.pop_front().expect("the caller has looked") {
            Step::Wait(span) => return operator.state = State::Resting(now + span),
            Step::Lurk(moment, looks) => return self.lurk(operator, net, now, moment, looks),
            Step::Replace => return self.replace_process(operator, net, now),
            // Each process has its own ids for clients, and the console may be about to move.
            Step::Give(Order::Show("CLIENTS")) if self.weather.succession.has_elders => {
                Order::Show("LINGERING")
            }
            Step::Give(order) => order,
            Step::Reload => self.revise_file(operator),
            Step::Discipline => {
                let Some(order) = operator.pick_client() else { return };
                order
            }
        };
        self.write_file(&order);
        // No SHOW passes the workers of an older process.
        let signal =
            order.as_signal().filter(|_| operator.rng.chance(0.3) && !self.weather.succession.has_elders);
        self.judge.operator_orders(now, &order, signal.is_some());
        match signal {
            Some(command) => {
                self.weather.signals.push(command);
                operator.state = State::Signalling(order);
            }
            None => self.ask(operator, net, now, order, false),
        }
    }

    fn revise_file(&self, operator: &mut Operator) -> Order {
        let changes = self.scenario.revise(&mut operator.rng, &mut operator.config);
        Order::Reload(Some((Rc::new(operator.config.clone()), changes)))
    }

    fn write_file(&mut self, order: &Order) {
        if let Order::Reload(file) = order {
            self.weather.file = file.as_ref().map(|(config, _)| Config::clone(config));
            self.refresh_file();
        }
    }

    /// A reload reads the files of users and rules too. A user's own configuration has none.
    pub(super) fn refresh_file(&mut self) {
        if let Some(config) = self.weather.file.take_if(|_| self.scenario.ini.is_some()) {
            self.weather.file = Some(config.with_access(self.scenario.access()));
        }
    }

    fn ask(
        &mut self,
        operator: &mut Operator,
        net: &mut Network,
        now: Duration,
        order: Order,
        is_signal: bool,
    ) {
        let Operator { console, rng, .. } = operator;
        let sql = if is_signal { "SHOW STATE".into() } else { order.to_string() };
        console.as_ref().expect("it has logged in").ask(net, now, &sql, rng.chance(0.2));
        let patience = match order {
            Order::Pause(_) | Order::WaitClose(_) if !is_signal => {
                rng.duration(&micros(0..20_000)) + self.scenario.slack() * *rng.pick(&[0, 5, 20])
            }
            _ => LONGEST_ANSWER,
        };
        operator.state = State::Asking { order, is_signal, since: now, patient_until: now + patience };
    }

    /// Ends a wait for servers to close, as with Ctrl-C or with SIGUSR2.
    fn give_up(&mut self, operator: &mut Operator, net: &mut Network, now: Duration, may_resume: bool) {
        self.judge.operator_gives_up(now);
        if may_resume && operator.rng.chance(0.5) {
            return self.weather.signals.push(Command::Resume(None));
        }
        let (worker, mut bytes) = (operator.worker(&self.scenario), Vec::new());
        wire::cancel(&mut bytes, &operator.console.as_ref().expect("it has logged in").key);
        let wire = net.dial_pooler(now, worker, operator.rng.fork());
        net.write(now, wire, Side::Far, &bytes);
        net.close(now, wire, Side::Far);
    }
}
