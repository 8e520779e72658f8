//! Logging in to a server, and what comes of a connect.

use std::sync::Arc;

use super::checkout::pool_in;
use super::closing::Exit;
use super::server::{Backend, CancelTarget, idle_role};
use super::{Output, Role, Worker};
use crate::config::{Address, ProtocolVersion, Purpose, Secret, SslMode};
use crate::ids::{ConnId, Permit, PoolId};
use crate::login::{Credentials, KeySet, Learned, ServerLogin, ServerOutcome, ServerWelcome, TlsFacts};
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
    pub(super) pool: PoolId,
    permit: Permit,
    version: ProtocolVersion,
    learned: Box<Learned>,
    pub(super) began: Instant,
    pub(super) stage: Stage,
    /// From `password_file` or `password_command`.
    pub(super) fetched: Option<Secret>,
    pub(super) has_refetched: bool,
    pub(super) wants_tls: bool,
    pub(super) may_switch_tls: bool,
    /// The handshake's protocol and cipher.
    tls: Option<String>,
    /// Keeps a job from being skipped.
    interest: Option<Arc<()>>,
}

/// What a connect is waiting for. An address is the one that answered.
pub(super) enum Stage {
    Password,
    Socket,
    Tls(Address),
    Login(Address, Box<ServerLogin>),
}

impl Connecting {
    /// Old poolers and some proxies answer 3.2 with any error, or with none, where they should negotiate.
    fn suspect(&self) -> Option<ProtocolVersion> {
        matches!(&self.stage, Stage::Login(_, login) if !login.has_taken_version()).then_some(self.version)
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
        learned: Box<Learned>,
    ) {
        let mode = self.config.server_tls_sslmode;
        let is_tcp = matches!(self.pool(pool).route.addresses[0], Address::Tcp { .. });
        let id = self.conns.insert(Role::Connecting(Box::new(Connecting {
            pool,
            permit,
            version: version.min(self.config.server_max_protocol_version),
            learned,
            began: now,
            stage: Stage::Socket,
            fetched: None,
            has_refetched: false,
            wants_tls: mode >= SslMode::Prefer,
            may_switch_tls: is_tcp && matches!(mode, SslMode::Allow | SslMode::Prefer),
            tls: None,
            interest: None,
        })));
        self.arm(id, self.config.server_connect_timeout.map(|timeout| now + timeout));
        match self.stopping {
            true => self.give_up_connect(now, id),
            false => self.begin_attempt(id, false),
        }
    }

    pub(super) fn start_server_login(&mut self, id: ConnId, address: Address, tls: Option<TlsFacts>) {
        let connecting = self.conns.connecting(id);
        let route = &pool_in(&mut self.pools, connecting.pool).route;
        let configured = self.config.secret_of(&route.database, &route.user);
        let credentials =
            Credentials::choose(&route.user, connecting.fetched.as_ref(), configured, &connecting.learned);
        let channel = (tls.as_ref(), self.config.server_channel_binding);
        let start =
            |out: &mut Vec<u8>| ServerLogin::start(route, connecting.version, credentials, channel, out);
        connecting.stage = Stage::Login(address, Box::new(self.outbox.send(id, start)));
        connecting.tls = tls.map(|tls| tls.description);
    }

    pub(super) fn read_server_login(&mut self, now: Instant, id: ConnId, input: &[u8]) -> usize {
        let Stage::Login(_, login) = &mut self.conns.connecting(id).stage else {
            self.read_tls_answer(now, id, input);
            return input.len();
        };
        match self.outbox.send(id, |out| login.handle_bytes(input, &mut self.entropy, out)) {
            Ok(progress) => {
                match progress.outcome {
                    Some(ServerOutcome::Welcome(welcome)) => self.finish_server_login(now, id, welcome),
                    Some(ServerOutcome::Run(task)) => {
                        self.conns.connecting(id).interest = Some(self.start_job_for(id, task))
                    }
                    None => {}
                }
                return progress.consumed;
            }
            Err(error) if self.try_otherwise(id, &error) => {}
            Err(error) => {
                let failure = self.conns.connecting(id).failure(error);
                self.fail_connect(now, id, failure);
            }
        }
        input.len()
    }

    pub(super) fn prove_to_server(&mut self, id: ConnId, keys: KeySet) {
        let Stage::Login(_, login) = &mut self.conns.connecting(id).stage else {
            unreachable!("a login asked for keys")
        };
        self.outbox.send(id, |out| login.handle_keys(&keys, out));
    }

    pub(super) fn hang_up_connecting(&mut self, now: Instant, id: ConnId, reason: &str) {
        match self.conns.connecting(id).stage {
            Stage::Tls(_) => self.fail_to_secure(now, id, reason),
            _ => self.fail_to_reach(now, id, &ConnectError { reason: reason.into(), is_local: false }),
        }
    }

    fn finish_server_login(&mut self, now: Instant, id: ConnId, welcome: ServerWelcome) {
        self.arm(id, None);
        let connecting = self.conns.connecting(id);
        let (pool, permit, tls) = (connecting.pool, connecting.permit, connecting.tls.take());
        let Stage::Login(address, _) = &connecting.stage else { unreachable!("a login has ended") };
        let address = address.clone();
        let tls_host = match &self.pool(pool).route.addresses[0] {
            Address::Tcp { host, .. } if tls.is_some() => Some(host.clone()),
            _ => None,
        };
        let greeting = Arc::new(Greeting::new(welcome.parameters));
        let backend = Backend {
            pool,
            permit,
            target: CancelTarget { address, tls_host, key: welcome.cancel_key },
            session: ServerSession::new(
                ServerSettings::new(greeting.clone()),
                ServerStatements::new(self.allowance.clone(), u64::from_le_bytes(self.entropy.bytes())),
            ),
            expires: now
                + self.config.server_lifetime.mul_f64(1.0 - LIFETIME_STAGGER * self.entropy.fraction()),
        };
        self.conns.replace_role(id, idle_role(Box::new(backend)));
        if self.config.log_connections {
            let tls = tls.map(|tls| format!(" with {tls}")).unwrap_or_default();
            self.log_server(id, format_args!("server connected{tls}"));
        }
        // The broker hears first, or it would open a server for a login that follows right behind the greeting.
        self.take_in(now, id, Event::Opened(permit, greeting.clone()));
        self.learn_greeting(now, pool, greeting);
        let route = &self.pool(pool).route;
        if route.is_private() {
            if route.variant.purpose == Purpose::Clients {
                self.marks.hit(Mark::ReplicationServerOpened);
            }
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
            self.retire(now, id, &"its one client has left", Exit::Quiet);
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
        let address = &pool_in(&mut self.pools, self.conns.connecting(id).pool).route.addresses[0];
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

    pub(super) fn fail_connect(&mut self, now: Instant, id: ConnId, failure: Failure) {
        self.marks.hit(Mark::ConnectFailed);
        let connecting = self.conns.connecting(id);
        let (pool, permit, is_open) =
            (connecting.pool, connecting.permit, matches!(connecting.stage, Stage::Login(..)));
        let route = &pool_in(&mut self.pools, pool).route;
        let (server, database, user, error) =
            (&route.addresses[0], &*route.database, &*route.user, &failure.error);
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
