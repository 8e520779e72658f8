//! What both tiers have in common: how the world disturbs the pooler, and what it may ask about it.

use std::ops::Range;
use std::time::Duration;

use pgshoal_core::config::{Access, Config};
use pgshoal_core::{Command, Instant, Marks, Node, NodeRequest, Worker};

use crate::rng::Rng;
use crate::services::Services;
use crate::succession::Succession;

/// The faults inside the pooler's process.
#[derive(Debug)]
pub(crate) struct Weather {
    /// By worker.
    pub(crate) stalled_until: Vec<Duration>,
    pub(crate) mail_delay: Range<Duration>,
    /// What a moving server takes on top of that, on the `cores` tier.
    pub(crate) transit: Range<Duration>,
    /// Those that have not been delivered yet.
    pub(crate) signals: Vec<Command>,
    /// What a reload finds. `None` is a file that does not load.
    pub(crate) file: Option<Config>,
    /// Changed files that the node has not been given yet.
    pub(crate) access: Option<Access>,
    pub(crate) services: Services,
    pub(crate) succession: Succession,
}

impl Weather {
    pub(crate) fn calm(workers: u16) -> Self {
        Self {
            stalled_until: vec![Duration::ZERO; workers.into()],
            mail_delay: Range::default(),
            transit: Range::default(),
            signals: Vec::new(),
            file: None,
            access: None,
            services: Services::default(),
            succession: Succession::default(),
        }
    }

    /// Gives the node what its process would have.
    pub(crate) fn deliver(&mut self, node: &mut Node, now: Instant) {
        self.signals.drain(..).for_each(|command| node.command(now, command));
        self.access.take().into_iter().for_each(|access| node.replace_access(now, access));
    }

    pub(crate) fn answer(&self, node: &mut Node, now: Instant, request: NodeRequest) {
        let NodeRequest::Reconfigure(ticket, _) = request else { return };
        let Some(config) = self.file.clone() else {
            return node.finish_change(ticket, Err("the file is broken".into()));
        };
        node.reconfigure(now, node.preparer().prepare(config));
        node.finish_change(ticket, Ok(Vec::new()));
    }
}

/// The node's clock, which runs at this many thousandths of the world's speed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Drift(pub(crate) u32);

impl Drift {
    pub(crate) const NONE: Self = Self(1000);

    pub(crate) fn node_time(self, world: Duration) -> Instant {
        Instant::after_origin(Duration::from_nanos(world.as_nanos() as u64 * u64::from(self.0) / 1000))
    }

    /// The first world time at which the node's clock has reached `node`.
    pub(crate) fn world_time(self, node: Instant) -> Duration {
        Duration::from_nanos(
            (node.since_origin().as_nanos() as u64).saturating_mul(1000).div_ceil(self.0.into()),
        )
    }

    /// How long a span of the node's clock lasts in the world.
    pub(crate) fn world_span(self, span: Duration) -> Duration {
        span * 1000 / self.0
    }
}

/// What the pooler holds. Only the check for leaks looks at this.
#[derive(Clone, Debug, Default)]
pub(crate) struct Census {
    pub(crate) clients: usize,
    pub(crate) permits: usize,
    pub(crate) connections: usize,
    /// Processes that have been replaced, and have not ended.
    pub(crate) elders: usize,
    pub(crate) is_empty: bool,
    pub(crate) is_finished: bool,
    pub(crate) marks: Marks,
}

impl Census {
    pub(crate) fn of_node(node: &Node) -> Self {
        let (clients, permits, is_empty) = (node.clients(), node.permits(), node.is_empty());
        Self { clients, permits, is_empty, is_finished: true, marks: node.marks().clone(), ..Self::default() }
    }

    pub(crate) fn of_worker(worker: &Worker) -> Self {
        let (connections, is_finished) = (worker.connections(), worker.is_finished());
        Self { connections, is_finished, marks: worker.marks().clone(), ..Self::default() }
    }

    pub(crate) fn with_elder(self, elder: &Self) -> Self {
        Self { elders: self.elders + 1, ..self }.with_worker(elder)
    }

    pub(crate) fn with_worker(mut self, worker: &Self) -> Self {
        self.connections += worker.connections;
        self.is_finished &= worker.is_finished;
        self.marks.add(&worker.marks);
        self
    }
}

pub(crate) fn start_node(config: &Config, workers: u16, rng: &mut Rng) -> (Node, Vec<Worker>) {
    Node::new(config.clone(), workers, std::array::from_fn(|_| rng.u64() as u8))
}
