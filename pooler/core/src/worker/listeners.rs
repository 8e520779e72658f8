//! A worker's clients that listen through their pool's hub.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::client::Link;
use super::enforcing::Farewell;
use super::{Role, Worker};
use crate::census::Cause;
use crate::ids::{ConnId, PoolId, Seat};
use crate::mail::ToWorker;
use crate::marks::Mark;
use crate::mutant::planted;
use crate::relay::{Channel, Notification, Subscription};
use crate::time::Instant;
use crate::wire::{ErrorResponse, sqlstate};

impl Worker {
    fn tell_hub(&mut self, pool: PoolId, message: ToWorker) {
        self.tell_worker(pool.hub_worker(self.workers), message);
    }

    pub(super) fn subscribe(&mut self, id: ConnId, subscription: Subscription) {
        let (pool, client) = self.pool_and_client(id);
        let channels = &mut client.relay.state.as_mut().expect("it has asked").channels;
        for channel in &subscription.channels {
            channels.enrolled.insert(channel.clone());
            pool.listeners.entry(channel.clone()).or_default().insert(id);
        }
        let pool = pool.id;
        self.tell_hub(pool, ToWorker::Subscribe(pool, Seat { worker: self.id, conn: id }, subscription));
    }

    pub(super) fn hear_subscription(
        &mut self,
        now: Instant,
        id: ConnId,
        is_granted: bool,
        had_channels: bool,
    ) {
        if let Some(Role::Client(client)) = self.conns.role(id) {
            // Its hub has moved. Rather than be pinned, it follows with a request that has not begun.
            let asks_again = self.vacating.is_some()
                && !is_granted
                && had_channels
                && client.relay.is_at_rest()
                && client.relay.pins().is_empty();
            client.relay.answer_subscription(is_granted, had_channels && !asks_again);
            if asks_again && matches!(client.link, Link::Serving { .. }) {
                return self.release(now, id);
            }
            if let Link::Serving { server, .. } = client.link {
                self.to_reread.push_back(server);
            }
            self.wake_client(now, id);
        }
    }

    /// Between transactions, for the channels that it has left, or whose `LISTEN` did not commit.
    pub(super) fn strike_surplus(&mut self, id: ConnId) {
        let surplus = self.conns.client(id).relay.state.as_mut().map(|state| state.channels.take_surplus());
        self.strike(id, surplus.unwrap_or_default());
    }

    pub(super) fn strike_all(&mut self, id: ConnId) {
        let all = self.conns.client(id).relay.state.as_mut().map(|state| state.channels.take_all());
        self.strike(id, all.unwrap_or_default());
    }

    fn strike(&mut self, id: ConnId, mut channels: Vec<Channel>) {
        let (pool, _) = self.pool_and_client(id);
        channels.retain(|channel| {
            let is_last = pool
                .listeners
                .get_mut(channel)
                .is_some_and(|clients| clients.remove(&id) && clients.is_empty());
            is_last && pool.listeners.remove(channel).is_some()
        });
        if !channels.is_empty() {
            let pool = pool.id;
            self.tell_hub(pool, ToWorker::Unsubscribe(pool, self.id, channels));
        }
    }

    /// The pool may have gone since they were sent.
    pub(super) fn listeners_of(&self, pool: PoolId) -> Option<&super::pools::Listeners> {
        Some(&self.pools.get(pool.index())?.as_ref().filter(|known| known.id == pool)?.listeners)
    }

    pub(super) fn notify(&mut self, now: Instant, pool: PoolId, notifications: &[Arc<Notification>]) {
        let mut reached = BTreeSet::new();
        for notification in notifications {
            let clients = self.listeners_of(pool).and_then(|listeners| listeners.get(&notification.channel));
            for id in clients.into_iter().flatten().copied().collect::<Vec<_>>() {
                let client = self.conns.client(id);
                // It may have listened again since, but what it heard now would hide the gap.
                if client.farewell == Some(Farewell::Deaf) {
                    continue;
                }
                let state = client.relay.state.as_mut().expect("a listener has state");
                if state.channels.hold(notification) {
                    reached.insert(id);
                } else {
                    reached.remove(&id);
                    let message =
                        "terminating connection because it has fallen too far behind its notifications";
                    self.dismiss(
                        now,
                        id,
                        Cause::Listener,
                        &ErrorResponse::new(sqlstate::PROGRAM_LIMIT_EXCEEDED, message),
                    );
                }
            }
        }
        reached.into_iter().for_each(|id| self.deliver_notifications(id));
    }

    /// Unless the client is in a transaction, or is not reading.
    #[inline]
    pub(super) fn deliver_notifications(&mut self, id: ConnId) {
        let conn = self.conns.live(id);
        let Role::Client(client) = &mut conn.role else { return };
        let is_ready = !conn.blocked
            && client.relay.state.is_some()
            && (client.relay.is_at_rest() || planted!(NotifyInsideTransaction));
        match client.relay.state.as_mut().filter(|state| state.channels.has_backlog()) {
            Some(state) if is_ready => self.outbox.send(id, |out| state.channels.deliver(out)),
            Some(_) => self.marks.hit(Mark::NotificationHeld),
            None => {}
        }
    }

    /// They may finish their transactions. Those that still wait for their first answer will get it from the next hub.
    pub(super) fn lose_listeners(&mut self, now: Instant, pool: PoolId) {
        let all =
            self.listeners_of(pool).into_iter().flat_map(|listeners| listeners.values().flatten().copied());
        for id in all.collect::<BTreeSet<_>>() {
            let state = self.conns.client(id).relay.state.as_ref();
            if state.is_some_and(|state| state.channels.is_connected) && !planted!(KeepListenersOfLostHub) {
                self.deliver_notifications(id);
                self.strike_all(id);
                self.conns.client(id).farewell = Some(Farewell::Deaf);
                self.dismiss_if_draining(now, id);
            }
        }
    }
}
