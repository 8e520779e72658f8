//! The threads that run the cores' slow work. Each lane has its own, so that one that is stuck holds up no other.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use pgshoal_core::{Job, Lane};
use tokio::runtime::Handle;

use crate::os::{DetachedStream, SystemClock, system};
use crate::outside::Machine;
use crate::platform::{Letter, Parcel};
use crate::switchboard::Switchboard;

/// Key derivation then gets about a quarter of a core that a worker wants too.
const KEY_NICENESS: i32 = 5;
/// What C gives a thread, and what the modules of PAM and NSS may count on.
const STACK_BYTES: usize = 8 << 20;
const SPAWN_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Jobs {
    crews: Vec<Crew>,
    machine: Arc<Machine>,
    switchboard: Arc<Switchboard<DetachedStream>>,
    clock: SystemClock,
    timers: Handle,
}

/// Threads start as they are needed, and then stay. Nothing waits for them at exit.
struct Crew {
    lane: Lane,
    name: &'static str,
    threads_max: usize,
    shift: Mutex<Shift>,
    has_work: Condvar,
}

#[derive(Default)]
struct Shift {
    /// The cores bound it.
    queue: VecDeque<Job>,
    threads: usize,
    busy: usize,
    is_over: bool,
}

impl Jobs {
    /// The runtime that it is made in holds back the answers that must come late.
    pub(crate) fn new(
        machine: Arc<Machine>,
        switchboard: Arc<Switchboard<DetachedStream>>,
        clock: SystemClock,
        workers: u16,
    ) -> Arc<Self> {
        let crews = Lane::ALL.into_iter().map(|lane| Crew::new(lane, workers.into())).collect();
        Arc::new(Self { crews, machine, switchboard, clock, timers: Handle::current() })
    }

    pub(crate) fn start(self: &Arc<Self>, job: Job) {
        let crew = self.crew(job.lane());
        let mut shift = crew.shift();
        shift.queue.push_back(job);
        let is_short = shift.threads < crew.threads_max.min(shift.busy + shift.queue.len());
        shift.threads += usize::from(is_short);
        drop(shift);
        crew.has_work.notify_one();
        if is_short {
            self.clone().add_thread(crew.lane);
        }
    }

    /// Each thread ends when it has no job in hand.
    pub(crate) fn end(&self) {
        for crew in &self.crews {
            crew.shift().is_over = true;
            crew.has_work.notify_all();
        }
    }

    fn crew(&self, lane: Lane) -> &Crew {
        self.crews.iter().find(|crew| crew.lane == lane).expect("each lane has a crew")
    }

    fn add_thread(self: Arc<Self>, lane: Lane) {
        let (jobs, name) = (self.clone(), self.crew(lane).name);
        let thread = thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
        if let Err(error) = thread.spawn(move || jobs.work(lane)) {
            tracing::warn!("cannot start a thread for {name}, and will try again: {error}");
            self.later(SPAWN_PAUSE, move |jobs| jobs.add_thread(lane));
        }
    }

    fn work(self: Arc<Self>, lane: Lane) {
        if matches!(lane, Lane::ClientKeys | Lane::ServerKeys) {
            system::lower_thread_priority(KEY_NICENESS);
        }
        let crew = self.crew(lane);
        while let Some(job) = crew.take() {
            let visit = self.machine.visit();
            let (worker, mail) = job.run(&visit);
            crew.shift().busy -= 1;
            let answer = move |jobs: Arc<Self>| {
                jobs.switchboard.deliver(&jobs.clock, Letter::ToWorker(worker, Parcel::Mail(mail)));
            };
            match visit.delay() {
                Duration::ZERO => answer(self.clone()),
                delay => self.later(delay, answer),
            }
        }
    }

    fn later(self: &Arc<Self>, delay: Duration, act: impl FnOnce(Arc<Self>) + Send + 'static) {
        let jobs = self.clone();
        self.timers.spawn(async move {
            tokio::time::sleep(delay).await;
            act(jobs);
        });
    }
}

impl Crew {
    fn new(lane: Lane, workers: usize) -> Self {
        let (name, threads_max) = match lane {
            Lane::ClientKeys => ("client-keys", (workers / 2).clamp(1, 4)),
            Lane::ServerKeys => ("server-keys", 2),
            Lane::Ldap => ("ldap", 8),
            // Not every PAM module is safe on two threads.
            Lane::Pam => ("pam", 1),
            Lane::UserNames => ("user-names", 2),
            Lane::Passwords => ("passwords", 4),
            Lane::Names => ("names", 8),
        };
        Self { lane, name, threads_max, shift: Mutex::default(), has_work: Condvar::new() }
    }

    fn take(&self) -> Option<Job> {
        let mut shift = self.shift();
        while !shift.is_over {
            if let Some(job) = shift.queue.pop_front() {
                shift.busy += 1;
                return Some(job);
            }
            shift = self.has_work.wait(shift).expect("a panic ends the process");
        }
        None
    }

    fn shift(&self) -> MutexGuard<'_, Shift> {
        self.shift.lock().expect("a panic ends the process")
    }
}
