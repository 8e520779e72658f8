//! What a worker does when the node or another worker tells it to.

use std::sync::Arc;
use std::time::Duration;

use super::closing::Exit;
use super::enforcing::Farewell;
use super::server::Use;
use super::{Output, Role, Worker};
use crate::census::Cause;
use crate::ids::{Permit, PoolId};
use crate::job::Asker;
use crate::login::Task;
use crate::mail::{MovingServer, ToNode, ToWorker};
use crate::marks::Mark;
use crate::pool::{Event, Order, Verdict};
use crate::relay::Greeting;
use crate::time::Instant;
use crate::wire::ErrorResponse;

const FAREWELL_GRACE: Duration = Duration::from_secs(1);

impl Worker {
    pub(super) fn open_mail(&mut self, now: Instant, message: ToWorker) {
        match message {
            ToWorker::Admitted(id, key, user, membership) => self.admit(now, id, key, user, membership),
            ToWorker::AdmittedToConsole(id, key) => self.open_console(now, id, key),
            ToWorker::Refused(id, cause, error) => self.refuse(now, id, cause, &error),
            ToWorker::Console(id, reply) => self.answer_console(id, reply),
            ToWorker::List(seat, listing, from) => self.list(now, seat, listing, from),
            ToWorker::Page(id, rows, next) => self.show_page(now, id, rows, next),
            ToWorker::HubPool(id, membership, has_room) => self.seat_hub(now, id, membership, has_room),
            ToWorker::Subscribe(pool, seat, subscription) => {
                self.subscribe_hub(now, pool, seat, subscription)
            }
            ToWorker::Unsubscribe(pool, worker, channels) => {
                self.unsubscribe_hub(now, pool, worker, channels)
            }
            ToWorker::Place(client, grant) => self.hear_of_place(now, client, grant),
            ToWorker::Subscribed { client, is_granted, had_channels } => {
                self.hear_subscription(now, client, is_granted, had_channels)
            }
            ToWorker::Notify(pool, notifications, _token) => self.notify(now, pool, &notifications),
            ToWorker::HubLost(pool, _token) => self.lose_listeners(now, pool),
            ToWorker::Survey => self.survey(now),
            ToWorker::Discipline(ticket, serial, sanction) => {
                let was_found = self.discipline(now, serial, sanction);
                self.tell_node(ToNode::Disciplined(ticket, was_found));
            }
            ToWorker::Resolve(name) => self.start_job(Task::Resolve(name.clone()), Asker::Name(name)),
            // If its client has gone to another process, the node knows that by the time that this is back.
            ToWorker::Cancel(id, key, requester) if self.round > 0 && self.conns.peek(id).is_none() => {
                self.tell_node(ToNode::Cancel(key, requester))
            }
            ToWorker::Cancel(id, _, requester) => self.cancel_client(now, id, requester),
            ToWorker::CancelDone(id) => self.close_requester(id),
            ToWorker::Forward(forward, address) => self.forward_cancel(now, forward, address),
            ToWorker::Dial(attempt, address) => self.dial_link(now, attempt, address),
            ToWorker::SendOnLink(id, bytes) => self.send_on_link(id, &bytes),
            ToWorker::TrustLink(id) => self.trust_link(now, id),
            ToWorker::CloseLink(id) => self.close_link(now, id),
            ToWorker::Order(pool, order) => self.obey(now, pool, order),
            ToWorker::Inquire(inquiry, membership) => self.inquire(now, inquiry.0, inquiry.1, membership),
            ToWorker::FetchPassword(source) => {
                self.start_job(Task::FetchPassword(source.clone()), Asker::Password(source))
            }
            ToWorker::Answer(id, answer) => self.hear_answer(now, id, answer),
            ToWorker::JobDone(lane, asker, answer) => self.finish_job(now, lane, asker, answer),
            ToWorker::Enforce(authenticator) => {
                (self.config, self.authenticator) = (authenticator.config.clone(), authenticator);
                self.enforce(now);
            }
            ToWorker::Shutdown(mode) => {
                self.shutdown = Some(mode);
                for id in self.conns.ids() {
                    if let Some(Role::Client(_)) = self.conns.role(id) {
                        self.dismiss_if_draining(now, id);
                    }
                }
            }
            ToWorker::SendAway(span) => self.spread_departures(now, span),
            ToWorker::CutOff => self.cut_off_clients(now),
            ToWorker::Stop => self.stop(now),
            ToWorker::Vacate(round) => self.vacate(now, round),
            ToWorker::VacatePage => self.vacate_page(now),
            ToWorker::Stay => self.stay(),
            ToWorker::ReportWhenEmpty => self.report_when_empty(),
            ToWorker::Redirect(id, applicant) => self.redirect(id, applicant),
            ToWorker::HubSent(of) => self.release_listeners(of),
            ToWorker::HubGone(of, round) => _ = self.hubs_gone.insert((of, round)),
            ToWorker::Inherit(arrival) => self.inherit(now, *arrival),
            ToWorker::Inherited => {
                self.interner.clear();
                self.end_arrears(now);
            }
        }
        self.keep_pulse(now);
    }

    fn obey(&mut self, now: Instant, pool: PoolId, order: Order) {
        match order {
            Order::Enter(membership) => self.enter_pool(membership),
            Order::Terms(terms) => self.pool(pool).take_terms(terms),
            Order::Kill => self.pool(pool).is_killed = true,
            Order::Holdup(holdup) => self.pool(pool).waits.holdup = Some((holdup, now)),
            Order::NoHost(reasons) => self.pool(pool).waits.no_host = Some((reasons, now)),
            Order::HostLost => self.pool(pool).lose_host(),
            Order::Demoted => self.doubt_read_only(pool),
            Order::Examine => self.examine(now, pool),
            Order::Open(opening) => self.connect(now, pool, opening),
            Order::Horizon(horizon) => self.heed(now, pool, Some(horizon)),
            Order::Verdict(permit, verdict, horizon) => {
                self.carry_out(now, pool, permit, verdict);
                self.heed(now, pool, horizon);
            }
            Order::Greeting(greeting) => self.learn_greeting(now, pool, greeting),
            Order::Trouble { error, hopeless_by, has_server } => {
                self.pool(pool).greeting.take_if(|_| !has_server);
                self.learn_trouble(now, pool, error, hopeless_by);
            }
            Order::Forget => self.forget_pool(pool),
        }
    }

    fn heed(&mut self, now: Instant, pool: PoolId, horizon: Option<Instant>) {
        self.pool(pool).queue.set_horizon(horizon);
        self.settle(now, pool);
        if horizon.is_some() {
            self.report(pool, Event::HorizonHeeded);
        }
    }

    fn carry_out(&mut self, now: Instant, pool: PoolId, permit: Permit, verdict: Verdict) {
        let id = self.pool(pool).queue.take_offered();
        // If it died meanwhile, the broker has been told.
        let Some(Role::Server(server)) = self.conns.role(id) else { return };
        assert!(
            matches!(server.usage, Use::Offered)
                && server.backend.permit == permit
                && server.courier.is_none()
        );
        match verdict {
            Verdict::Keep => {
                self.make_idle(now, id);
                self.close_if_orphaned(now, id);
            }
            Verdict::Close(reason) => {
                self.marks.hit(Mark::ServerShed);
                self.retire(now, id, &reason, Exit::Quiet);
            }
            Verdict::Evict => {
                self.marks.hit(Mark::ServerEvicted);
                self.retire(now, id, &"another pool needs its slot", Exit::Quiet);
            }
            Verdict::MoveTo(worker) => {
                self.marks.hit(Mark::ServerMoved);
                tracing::debug!(from = self.id.0, to = worker.0, "server moved between workers");
                self.pool(pool).queue.remove_server(id);
                self.counts.worker.servers_moved_out += 1;
                let conn = self.remove(id);
                let Role::Server(server) = conn.role else { unreachable!() };
                self.outbox.push(Output::Move(
                    id,
                    worker,
                    MovingServer { backend: server.backend, birth: conn.birth, unread: conn.unread },
                ));
            }
        }
    }

    pub(super) fn learn_greeting(&mut self, now: Instant, id: PoolId, greeting: Arc<Greeting>) {
        let pool = self.pool(id);
        (pool.greeting, pool.trouble) = (Some(greeting), None);
        if !std::mem::take(&mut pool.has_logins) {
            return;
        }
        for client in pool.queue.waiters().collect::<Vec<_>>() {
            if self.conns.client(client).ungreeted.is_some() && !self.try_greet(now, client, false) {
                self.pool(id).has_logins = true;
            }
        }
    }

    fn learn_trouble(
        &mut self,
        now: Instant,
        id: PoolId,
        error: ErrorResponse,
        hopeless_by: Option<Instant>,
    ) {
        if let Some(cutoff) = hopeless_by {
            while let Some((client, _)) =
                self.pool(id).queue.first_waiter().filter(|&(_, since)| since <= cutoff)
            {
                self.marks.hit(Mark::WaiterFailed);
                match self.pool(id).terms.route.is_for_clients() {
                    true => self.dismiss(now, client, Cause::ServerUnavailable, &error),
                    false if matches!(self.conns.role(client), Some(Role::Hub(_))) => {
                        self.close_hub(now, client, &error)
                    }
                    false => self.fail_inquirer(client, &error),
                }
            }
        }
        self.pool(id).trouble = Some(error);
    }

    /// No client is left. Servers are closed in good order, and abandoned queries are still cancelled.
    fn stop(&mut self, now: Instant) {
        self.stopping = true;
        for id in self.conns.ids() {
            match self.conns.role(id) {
                Some(Role::Server(server)) if matches!(server.usage, Use::Idle) => {
                    self.retire(now, id, &"the pooler is shutting down", Exit::Quiet);
                }
                Some(Role::Connecting(_)) => self.give_up_connect(now, id),
                Some(Role::Hub(_)) => self.close_hub(now, id, &"the pooler is shutting down"),
                Some(Role::Inquirer(_)) => self.give_up_inquiry(id, "the pooler is shutting down"),
                Some(Role::Console(_)) => self.dismiss_console(now, id, &Farewell::Shutdown.error()),
                Some(Role::Call(_)) => self.end_call(id, Err("the pooler is shutting down")),
                // The node says farewell on them once its servers are closed, so they must outlast those. A server
                // may yet have to be cleaned up, and may then take its whole timeout.
                Some(Role::Link) => self.arm(id, now + self.config.server_close_timeout * 2 + FAREWELL_GRACE),
                Some(Role::Stranger { .. }) => self.arm(id, now + self.config.server_close_timeout),
                Some(Role::Login(_) | Role::Requester) => drop(self.close(id)),
                _ => {}
            }
        }
    }
}
