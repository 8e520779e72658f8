//! Finding a place for a connection that an older process has sent, or that a newer one died without taking.

use crate::config::Purpose;
use crate::handover::records::{self, Parcel};
use crate::handover::{Arrival, Frame, Holding, Message, SocketName, Standing};
use crate::ids::{PoolId, WorkerId};
use crate::mail::ToWorker;
use crate::marks::Mark;
use crate::node::Node;
use crate::relay::Slot;
use crate::time::Instant;

impl Node {
    /// Returns whether it was of use. If not, its sockets are left.
    pub(super) fn receive_parcel(
        &mut self,
        now: Instant,
        parcel: Parcel,
        sockets: &mut Vec<SocketName>,
    ) -> bool {
        let predecessor = self.succession.predecessor.as_mut().expect("it has spoken");
        let holding = parcel.server().and_then(|server| predecessor.permits.remove(&server.permit));
        let counted = match &parcel {
            Parcel::Client(client, _) => Some((client.pool.database.clone(), client.visitor.user.clone())),
            _ => None,
        };
        let counted = counted.filter(|(database, user)| predecessor.uncount(database, user));
        let slot = predecessor.take_slot(&parcel);
        let is_placed = self.place(now, parcel, sockets, holding, slot);
        match counted {
            Some((database, user)) if is_placed => self.headcount.count(&database, &user, -1),
            Some((database, user)) => self.count_out(&database, &user),
            None => {}
        }
        is_placed || self.stopped
    }

    pub(super) fn take_back(&mut self, now: Instant, mut frame: Frame) {
        if let Some(Message::Parcel(mut parcel)) = frame.message().filter(|_| !self.succession.is_yielding())
        {
            self.marks.hit(Mark::ParcelTakenBack);
            // Its listeners have been told that it is lost.
            if let Parcel::Hub(hub, _) = &mut *parcel {
                hub.pool = None;
            }
            let holding = parcel.server().and_then(|server| self.succession.given.remove(&server.permit));
            self.place(now, *parcel, &mut frame.sockets, holding, None);
            self.surveys.postpone_confirmations();
        }
        self.close_sockets(frame.sockets);
    }

    pub(super) fn next_worker(&mut self) -> WorkerId {
        self.succession.arrivals = (self.succession.arrivals + 1) % self.workers;
        WorkerId(self.succession.arrivals)
    }

    /// Returns whether a worker gets it, with its sockets. If not, its permit is written off.
    fn place(
        &mut self,
        now: Instant,
        mut parcel: Parcel,
        sockets: &mut Vec<SocketName>,
        holding: Option<Holding>,
        slot: Option<Slot>,
    ) -> bool {
        if self.stopped || parcel.connections().len() != sockets.len() || !self.is_coherent(&parcel, holding)
        {
            holding.into_iter().for_each(|holding| self.broker.write_off(now, holding));
            self.check_drains(now);
            return false;
        }
        let (mut standing, mut is_killed) = (Standing { server: holding, ..Standing::default() }, false);
        let mut worker = self.next_worker();
        match &mut parcel {
            Parcel::Applicant(_) => {}
            Parcel::Console(console) => {
                self.headcount.consoles += 1;
                standing.key = Some(self.expect_key(console.key));
            }
            Parcel::Client(client, _) => {
                let pool = self.house_client(client, holding);
                if client.session.state.as_ref().is_some_and(|state| !state.channels.is_empty()) {
                    worker = pool.hub_worker(self.workers);
                }
                (standing.key, standing.pool) = (Some(self.expect_key(client.key)), Some(pool));
                is_killed = self.is_killed(&client.pool.database);
            }
            Parcel::Server(_) => {
                worker = holding.and_then(|holding| self.broker.neediest(holding.pool)).unwrap_or(worker)
            }
            Parcel::Hub(hub, _) => {
                holding.inspect(|holding| self.broker.count_client(holding.pool));
                standing.pool = hub.pool.as_ref().and_then(|name| self.keep_pool(name));
                worker = standing.pool.map_or(worker, |of| of.hub_worker(self.workers));
            }
        }
        if let Some((holding, server)) = holding.zip(parcel.server()) {
            self.broker.receive(now, worker, holding, server);
        }
        let membership =
            standing.pool.filter(|_| holding.is_none()).map(|pool| self.broker.membership(worker, pool));
        let gauge = holding.filter(|_| parcel.is_pinned()).map(|holding| self.broker.pins(holding.pool));
        let slot = gauge.map(|gauge| slot.filter(|slot| slot.is_of(gauge)).unwrap_or_else(|| gauge.take()));
        let arrival =
            Arrival { parcel, sockets: std::mem::take(sockets), standing, membership, slot, is_killed };
        self.send(worker, ToWorker::Inherit(Box::new(arrival)));
        true
    }

    fn is_coherent(&self, parcel: &Parcel, holding: Option<Holding>) -> bool {
        let route = holding.map(|holding| self.broker.route(holding.pool));
        match parcel {
            Parcel::Applicant(applicant) => applicant.pool.is_for_clients(),
            Parcel::Client(client, server) => {
                let is_its_own = route
                    .is_some_and(|route| route.is_for_clients() && route.database == client.pool.database);
                client.pool.is_for_clients()
                    && (server.is_none() || is_its_own)
                    && !self.directory.has(client.key)
            }
            Parcel::Console(console) => !self.directory.has(console.key),
            Parcel::Server(_) => route.is_some(),
            Parcel::Hub(..) => route.is_some_and(|route| route.variant.purpose == Purpose::Hub),
        }
    }

    /// It has been admitted once, so no limit on clients is asked.
    fn house_client(&mut self, client: &mut records::Client, holding: Option<Holding>) -> PoolId {
        self.headcount.count(&client.pool.database, &client.visitor.user, 1);
        let learned = std::mem::take(&mut client.learned);
        holding
            .map(|holding| holding.pool)
            .inspect(|&pool| self.broker.count_client(pool))
            .unwrap_or_else(|| self.broker.house(&client.pool, false, learned))
    }

    /// Keeps the pool of a hub's listeners until they have all come.
    fn keep_pool(&mut self, name: &records::PoolName) -> Option<PoolId> {
        let predecessor = self.succession.predecessor.as_mut().filter(|_| name.is_for_clients())?;
        let pool = self.broker.house(name, false, records::Learned::default());
        predecessor.kept_pools.push(pool);
        Some(pool)
    }

    fn is_killed(&self, database: &str) -> bool {
        let killed = self.succession.predecessor.iter().flat_map(|predecessor| &predecessor.killed);
        let mut killed = killed.chain(self.succession.killed_since_loss.iter().flatten());
        self.broker.pauses().covers(database)
            && killed.any(|name| name.as_deref().is_none_or(|name| name == database))
    }
}
