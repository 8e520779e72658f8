//! Stopping: `shutdown_delay` as if nothing had happened, then the drain, which `shutdown_timeout` ends.

use std::time::Duration;

use super::{Node, NodeRequest};
use crate::mail::{Shutdown, ToWorker};
use crate::time::Instant;

/// Clients are sent away in this part of `shutdown_timeout`. The rest is for the last transactions.
const SPREAD: f64 = 0.75;

impl Node {
    /// From the command on, and so before the node takes its last client.
    pub fn is_shutting_down(&self) -> bool {
        self.shutdown.is_some() || self.shutdown_step.is_some()
    }

    pub(super) fn shut_down(&mut self, now: Instant, mode: Shutdown) {
        let delay = self.config.shutdown_delay;
        // A second command can only hasten it.
        match mode {
            Shutdown::WaitForClients if self.is_shutting_down() => {}
            Shutdown::WaitForClients if delay > Duration::ZERO => {
                tracing::info!("no longer ready, and taking clients for another {delay:?} (shutdown_delay)");
                self.shutdown_step = Some(now + delay);
            }
            _ => self.begin_drain(now, mode),
        }
    }

    fn begin_drain(&mut self, now: Instant, mode: Shutdown) {
        let timeout = self.config.shutdown_timeout;
        if self.shutdown.replace(mode).is_none() {
            self.requests.push_back(NodeRequest::ShuttingDown);
            self.shutdown_step = timeout.map(|timeout| now + timeout);
        }
        self.broadcast(|| ToWorker::Shutdown(mode));
        if let (Shutdown::WaitForClients, Some(timeout)) = (mode, timeout) {
            self.broadcast(|| ToWorker::SendAway(timeout.mul_f64(SPREAD)));
        }
        self.broker.wind_down();
        self.fleet.iter_mut().for_each(|fleet| fleet.wind_down());
        self.balance(now);
        self.broker.review_revised(now);
        self.stop_if_drained();
        self.tend_fleet(now);
    }

    pub(super) fn time_shutdown(&mut self, now: Instant) {
        match (self.shutdown_step.take_if(|time| *time <= now), self.shutdown) {
            (None, _) => {}
            (Some(_), None) => self.begin_drain(now, Shutdown::WaitForClients),
            (Some(_), Some(_)) => self.cut_off(),
        }
    }

    pub(super) fn stop_if_drained(&mut self) {
        if self.shutdown.is_some() && self.clients() == 0 && !std::mem::replace(&mut self.stopped, true) {
            self.shutdown_step = None;
            self.broker.stop_watching();
            self.broadcast(|| ToWorker::Stop);
        }
    }
}
