//! Opening a server connection and logging in to it.

use std::sync::Arc;

use super::checkout::pool_in;
use super::closing::Exit;
use super::server::{Backend, CancelTarget, idle_role};
use super::{Output, Role, Worker};
use crate::config::{Address, ProtocolVersion};
use crate::ids::{ConnId, Permit, PoolId};
use crate::login::{ScramKeys, ServerLogin, ServerWelcome};
use crate::marks::Mark;
use crate::pool::{Event, Failure};
use crate::relay::{Greeting, ServerSession, ServerSettings, ServerStatements};
use crate::time::Instant;
use crate::wire::{ErrorResponse, sqlstate};

/// Servers that were opened together expire up to this share of `server_lifetime` apart.
const LIFETIME_STAGGER: f64 = 0.1;

/// Why a socket could not be opened.
#[derive(Debug, Clone)]
pub struct ConnectError {
    pub reason: String,
    /// We ran out of descriptors or memory. That says nothing about the server.
    pub is_local: bool,
}

pub(super) struct Connecting {
    pool: PoolId,
    permit: Permit,
    version: ProtocolVersion,
    scram_keys: Option<ScramKeys>,
    /// Once the socket is open.
    login: Option<(Address, ServerLogin)>,
}

impl Connecting {
    /// Old poolers and some proxies answer 3.2 with any error, or with none, where they should negotiate.
    fn suspect(&self) -> Option<ProtocolVersion> {
        self.login.as_ref().filter(|(_, login)| !login.has_taken_version()).map(|_| self.version)
    }

    fn failure(&self, error: ErrorResponse) -> Failure {
        let is_starting = error.has_code(sqlstate::CANNOT_CONNECT_NOW);
        let suspect =
            self.suspect().filter(|_| !is_starting && !error.has_code(sqlstate::TOO_MANY_CONNECTIONS));
        Failure { error, is_transient: is_starting || suspect == Some(ProtocolVersion::V3_2), suspect }
    }
}

impl Worker {
    pub(super) fn connect(
        &mut self,
        now: Instant,
        pool: PoolId,
        permit: Permit,
        version: ProtocolVersion,
        scram_keys: Option<ScramKeys>,
    ) {
        let id = self.conns.insert(Role::Connecting(Box::new(Connecting {
            pool,
            permit,
            version: version.min(self.config.server_max_protocol_version),
            scram_keys,
            login: None,
        })));
        let address = self.pool(pool).route.address.clone();
        self.outbox.push(Output::Connect(id, address));
        self.arm(id, self.config.server_connect_timeout.map(|timeout| now + timeout));
    }

    pub(super) fn start_server_login(&mut self, id: ConnId, address: Address) {
        let connecting = self.conns.connecting(id);
        let route = &pool_in(&mut self.pools, connecting.pool).route;
        let keys = connecting.scram_keys.take();
        let start = |out: &mut Vec<u8>| ServerLogin::start(route, connecting.version, keys, out);
        connecting.login = Some((address, self.outbox.send(id, start)));
    }

    pub(super) fn read_server_login(&mut self, now: Instant, id: ConnId, input: &[u8]) -> usize {
        let Some((_, login)) = &mut self.conns.connecting(id).login else { return input.len() };
        match self.outbox.send(id, |out| login.handle_bytes(input, &mut self.entropy, out)) {
            Ok(progress) => {
                if let Some(welcome) = progress.outcome {
                    self.finish_server_login(now, id, welcome);
                }
                progress.consumed
            }
            Err(error) => {
                let failure = self.conns.connecting(id).failure(error);
                self.fail_connect(now, id, failure);
                input.len()
            }
        }
    }

    fn finish_server_login(&mut self, now: Instant, id: ConnId, welcome: ServerWelcome) {
        self.arm(id, None);
        let connecting = self.conns.connecting(id);
        let (pool, permit) = (connecting.pool, connecting.permit);
        let (address, _) = connecting.login.take().expect("the socket is open");
        let greeting = Arc::new(Greeting::new(welcome.parameters));
        let backend = Backend {
            pool,
            permit,
            target: CancelTarget { address, key: welcome.cancel_key },
            session: ServerSession::new(
                ServerSettings::new(greeting.clone()),
                ServerStatements::new(self.allowance.clone(), u64::from_le_bytes(self.entropy.bytes())),
            ),
            expires: now
                + self.config.server_lifetime.mul_f64(1.0 - LIFETIME_STAGGER * self.entropy.fraction()),
        };
        self.conns.replace_role(id, idle_role(Box::new(backend)));
        if self.config.log_connections {
            self.log_server(id, format_args!("server connected"));
        }
        // The broker hears first, or it would open a server for a login that follows right behind the greeting.
        self.take_in(now, id, Event::Opened(permit, greeting.clone()));
        self.learn_greeting(now, pool, greeting);
        let route = &self.pool(pool).route;
        if route.is_private() {
            self.marks.hit(Mark::ReplicationServerOpened);
            self.conns.server(id).is_unfit = true;
            self.close_if_orphaned(now, id);
        } else if !route.variant.parameters.is_empty() {
            self.marks.hit(Mark::VariantServerOpened);
        }
    }

    /// The one client of a private pool may have left before it was given this idle server.
    pub(super) fn close_if_orphaned(&mut self, now: Instant, id: ConnId) {
        let Some(Role::Server(server)) = self.conns.role(id) else { return };
        let pool = pool_in(&mut self.pools, server.backend.pool);
        if pool.route.is_private() && pool.queue.first_waiter().is_none() {
            self.retire(now, id, &"its replication client has left", Exit::Quiet);
        }
    }

    pub(super) fn fail_to_reach(&mut self, now: Instant, id: ConnId, error: &ConnectError) {
        let unreachable = self.unreachable(id, &error.reason);
        let failure = match error.is_local {
            true => Failure { error: unreachable, is_transient: true, suspect: None },
            false => self.conns.connecting(id).failure(unreachable),
        };
        self.fail_connect(now, id, failure);
    }

    fn unreachable(&mut self, id: ConnId, reason: &str) -> ErrorResponse {
        let address = &pool_in(&mut self.pools, self.conns.connecting(id).pool).route.address;
        let message = format_args!("could not connect to server {address}: {reason}");
        ErrorResponse::new(sqlstate::CONNECTION_FAILURE, message)
    }

    pub(super) fn give_up_connect(&mut self, now: Instant, id: ConnId) {
        self.fail_to_reach(
            now,
            id,
            &ConnectError { reason: "the pooler is shutting down".into(), is_local: true },
        );
    }

    pub(super) fn time_out_connect(&mut self, now: Instant, id: ConnId) {
        self.marks.hit(Mark::ConnectTimedOut);
        // The next attempt asks for the other version, but nobody is made to wait twice as long for it.
        let (error, suspect) =
            (self.unreachable(id, "server_connect_timeout"), self.conns.connecting(id).suspect());
        self.fail_connect(now, id, Failure { error, is_transient: false, suspect });
    }

    fn fail_connect(&mut self, now: Instant, id: ConnId, failure: Failure) {
        self.marks.hit(Mark::ConnectFailed);
        let connecting = self.conns.connecting(id);
        let (pool, permit, is_open) = (connecting.pool, connecting.permit, connecting.login.is_some());
        let route = &pool_in(&mut self.pools, pool).route;
        let (server, database, user, error) =
            (&route.address, &*route.database, &*route.user, &failure.error);
        if failure.calls_for_fallback() {
            self.marks.hit(Mark::ProtocolFallback);
            tracing::info!(%server, database, user, "trying protocol 3.0, as a login with 3.2 failed: {error}");
        } else {
            tracing::warn!(%server, database, user, "server login failed: {error}");
        }
        self.report(pool, Event::OpenFailed(permit, failure));
        self.begin_closing(now, id, pool, permit);
        match is_open {
            true => self.outbox.push(Output::Finish(id)),
            false => self.finish_closing(id),
        }
    }
}
