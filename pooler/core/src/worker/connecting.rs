//! Logging in to a server, and what comes of a connect.

use std::net::IpAddr;
use std::sync::Arc;

use super::closing::Exit;
use super::pools::pool_in;
use super::server::{Backend, CancelTarget, idle_role};
use super::{Output, Role, Worker};
use crate::census::Cause;
use crate::config::{Address, ProtocolVersion, Purpose, Route, Secret, SessionState, SslMode};
use crate::ids::{ConnId, PoolId};
use crate::login::{Credentials, KeySet, ServerLogin, ServerOutcome, ServerWelcome, TlsFacts};
use crate::marks::Mark;
use crate::pool::{Event, Failure, Opening};
use crate::relay::{Errand, Greeting, Probe, ServerSession, ServerSettings, ServerStatements};
use crate::time::Instant;
use crate::wire::{ErrorResponse, encode, sqlstate};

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
    /// As it was when the connect was ordered.
    pub(super) route: Arc<Route>,
    pub(super) order: Box<Opening>,
    /// If the host is a name: its addresses that have not failed, the one in use last.
    pub(super) candidates: Vec<IpAddr>,
    pub(super) began: Instant,
    pub(super) stage: Stage,
    /// From `password_file` or `password_command`.
    pub(super) fetched: Option<Secret>,
    pub(super) has_refetched: bool,
    pub(super) wants_tls: bool,
    pub(super) may_switch_tls: bool,
    /// The server has hung up, or has not answered in time.
    pub(super) has_gone_quiet: bool,
    /// The handshake's protocol and cipher.
    tls: Option<String>,
    /// Keeps a job from being skipped.
    interest: Option<Arc<()>>,
}

/// What a connect is waiting for. An address is the one that answered.
pub(super) enum Stage {
    Password,
    Addresses,
    Socket,
    Tls(Address),
    Login(Address, Box<ServerLogin>),
    /// The query, and then the probe for the settings that it has made.
    ConnectQuery(Box<Backend>, Errand, Option<Probe>),
}

impl Connecting {
    /// Old poolers and some proxies answer 3.2 with any error, or with none, where they should negotiate.
    fn suspect(&self) -> Option<ProtocolVersion> {
        matches!(&self.stage, Stage::Login(_, login) if !login.has_taken_version())
            .then_some(self.order.version)
    }

    /// The server may have a backend for it.
    fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Login(..) | Stage::ConnectQuery(..))
    }

    fn failure(&self, error: ErrorResponse) -> Failure {
        let is_starting = error.has_code(sqlstate::CANNOT_CONNECT_NOW);
        let suspect =
            self.suspect().filter(|_| !is_starting && !error.has_code(sqlstate::TOO_MANY_CONNECTIONS));
        Failure { error, is_transient: is_starting || suspect == Some(ProtocolVersion::V3_2), suspect }
    }
}

impl Worker {
    pub(super) fn connect(&mut self, now: Instant, pool: PoolId, mut order: Box<Opening>) {
        let (mode, route) = (self.config.server_tls_sslmode, self.pool(pool).terms.route.clone());
        let is_tcp = matches!(order.address, Address::Tcp { .. });
        order.version = order.version.min(self.config.server_max_protocol_version);
        let examined = match order.expected.as_ref().map(|expected| &expected.address) {
            Some(Address::Tcp { host, .. }) if order.address.name().is_some() => host.parse().ok(),
            _ => None,
        };
        let patience = match route.variant.purpose {
            Purpose::Monitor => Some(self.config.monitor_timeout),
            _ => self.config.server_connect_timeout,
        };
        let id = self.conns.insert(
            now,
            Role::Connecting(Box::new(Connecting {
                pool,
                route,
                order,
                candidates: examined.into_iter().collect(),
                has_gone_quiet: false,
                began: now,
                stage: Stage::Socket,
                fetched: None,
                has_refetched: false,
                wants_tls: mode >= SslMode::Prefer,
                may_switch_tls: is_tcp && matches!(mode, SslMode::Allow | SslMode::Prefer),
                tls: None,
                interest: None,
            })),
        );
        self.arm(id, patience.map(|timeout| now + timeout));
        match self.stopping {
            true => self.give_up_connect(now, id),
            false => self.begin_attempt(id, false),
        }
    }

    pub(super) fn start_server_login(&mut self, id: ConnId, address: Address, tls: Option<TlsFacts>) {
        let connecting = self.conns.connecting(id);
        let (route, Opening { version, learned, .. }) = (&connecting.route, &*connecting.order);
        let configured = self.config.secret_of(&route.database, &route.user);
        let credentials = Credentials::choose(&route.user, connecting.fetched.as_ref(), configured, learned);
        let channel = (tls.as_ref(), self.config.server_channel_binding);
        let start = |out: &mut Vec<u8>| ServerLogin::start(route, *version, credentials, channel, out);
        connecting.stage = Stage::Login(address, Box::new(self.outbox.send(id, start)));
        connecting.tls = tls.map(|tls| tls.description);
    }

    pub(super) fn read_server_login(&mut self, now: Instant, id: ConnId, input: &[u8]) -> usize {
        let login = match &mut self.conns.connecting(id).stage {
            Stage::Login(_, login) => login,
            Stage::ConnectQuery(..) => return self.read_connect_query(now, id, input),
            _ => {
                self.read_tls_answer(now, id, input);
                return input.len();
            }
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
        self.conns.connecting(id).has_gone_quiet = true;
        match self.conns.connecting(id).stage {
            Stage::Tls(_) => self.fail_to_secure(now, id, reason),
            _ => self.fail_to_reach(now, id, &ConnectError { reason: reason.into(), is_local: false }),
        }
    }

    fn finish_server_login(&mut self, now: Instant, id: ConnId, welcome: ServerWelcome) {
        let (connecting, greeting) = (self.conns.connecting(id), Greeting::new(welcome.parameters));
        if let Some(failure) = connecting.misfit(&greeting) {
            self.marks.hit(Mark::GreetingMisfit);
            return self.fail_connect(now, id, failure);
        }
        let Stage::Login(address, _) = &connecting.stage else { unreachable!("a login has ended") };
        let tls_host = match &connecting.order.address {
            Address::Tcp { host, .. } if connecting.tls.is_some() => Some(host.clone()),
            _ => None,
        };
        let mut backend = Box::new(Backend {
            pool: connecting.pool,
            permit: connecting.order.permit,
            target: CancelTarget { address: address.clone(), tls_host, key: welcome.cancel_key },
            session: ServerSession::new(
                ServerSettings::new(Arc::new(greeting)),
                ServerStatements::new(self.allowance.clone(), u64::from_le_bytes(self.entropy.bytes())),
            ),
            tls: connecting.tls.take().map(Into::into),
            longevity: 1.0 - LIFETIME_STAGGER * self.entropy.fraction(),
            expires: now,
            opened: now,
            last_used: None,
            last_client: None,
            is_stale: false,
        });
        backend.session.pins = pool_in(&mut self.pools, connecting.pool).terms.pins.clone();
        // A physical replication connection takes no SQL.
        let takes_sql = connecting.route.variant.replication != Some(crate::config::Replication::Physical);
        match connecting.route.connect_query.as_ref().filter(|_| takes_sql) {
            Some(sql) => {
                self.outbox.send(id, |out| encode::query(out, sql));
                connecting.stage = Stage::ConnectQuery(backend, Errand::default(), None);
            }
            None => self.finish_connect(now, id, backend),
        }
    }

    fn read_connect_query(&mut self, now: Instant, id: ConnId, input: &[u8]) -> usize {
        let Connecting { stage, route, .. } = self.conns.connecting(id);
        let Stage::ConnectQuery(backend, errand, probe) = stage else { unreachable!() };
        match errand.read(input, &mut backend.session) {
            Ok((consumed, None)) => consumed,
            Ok((consumed, Some(outcome))) => {
                if let Err(error) = outcome {
                    tracing::warn!(
                        database = route.database,
                        user = route.user,
                        "connect_query failed: {error}"
                    );
                }
                let settings = &mut backend.session.settings;
                let is_followed = self.config.may_lend_servers(route)
                    && matches!(route.session_state, SessionState::Follow | SessionState::Strict);
                let next = route
                    .connect_query
                    .as_ref()
                    .filter(|_| is_followed && probe.is_none())
                    .map(|sql| Probe::after(sql, settings));
                probe.iter().for_each(|probe| _ = probe.read(errand, settings));
                if let Some(next) = next.filter(|next| !next.is_empty()) {
                    self.outbox.send(id, |out| next.encode(out));
                    (*errand, *probe) = (Errand::keeping_all(), Some(next));
                    return consumed;
                }
                let Stage::ConnectQuery(mut backend, ..) = std::mem::replace(stage, Stage::Socket) else {
                    unreachable!()
                };
                backend.session.settings.preset();
                self.marks.hit(Mark::ConnectQueryRun);
                self.finish_connect(now, id, backend);
                consumed
            }
            Err(_) => {
                let message = "connect_query must not leave a transaction open or start a COPY";
                let error = ErrorResponse::new(sqlstate::CONNECTION_FAILURE, message);
                self.fail_connect(now, id, Failure { error, is_transient: false, suspect: None });
                input.len()
            }
        }
    }

    fn finish_connect(&mut self, now: Instant, id: ConnId, backend: Box<Backend>) {
        self.arm(id, None);
        let (pool, permit, greeting) =
            (backend.pool, backend.permit, backend.session.settings.greeting().clone());
        let (address, tls) = (backend.target.address.clone(), backend.tls.clone());
        self.conns.replace_role(id, idle_role(backend));
        if self.config.log_connections {
            let tls = tls.map(|tls| format!(" with {tls}")).unwrap_or_default();
            self.log_server(id, format_args!("server connected{tls}"));
        }
        // The broker hears first, or it would open a server for a login that follows right behind the greeting.
        self.take_in(now, id, Event::Opened(permit, greeting.clone(), address));
        if !matches!(self.conns.role(id), Some(Role::Server(_))) {
            return;
        }
        self.learn_greeting(now, pool, greeting);
        let route = &pool_in(&mut self.pools, pool).terms.route;
        if route.variant.purpose == Purpose::Monitor {
            let address = self.conns.server(id).backend.target.address.clone();
            self.pool(pool).exam = Some(Box::new(crate::watch::Exam::new(address)));
        } else if route.is_private() {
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
        if pool.terms.route.is_private() && pool.queue.first_waiter().is_none() && pool.exam.is_none() {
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
        let address = &self.conns.connecting(id).order.address;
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
        // As in libpq, each address gets the whole time. Where IPv6 is dropped silently, IPv4 would never be tried.
        let connecting = self.conns.connecting(id);
        let (patience, setting) = match connecting.route.variant.purpose {
            Purpose::Monitor => (Some(self.config.monitor_timeout), "no answer within monitor_timeout"),
            _ => (self.config.server_connect_timeout, "server_connect_timeout"),
        };
        connecting.has_gone_quiet = true;
        if matches!(connecting.stage, Stage::Socket) && connecting.candidates.len() > 1 {
            self.arm(id, patience.map(|timeout| now + timeout));
            let silence = ConnectError { reason: setting.into(), is_local: false };
            return self.fail_to_dial(now, id, &silence);
        }
        // The next attempt asks for the other version, but nobody is made to wait twice as long for it.
        let (error, suspect) = (self.unreachable(id, setting), self.conns.connecting(id).suspect());
        self.fail_connect(now, id, Failure { error, is_transient: false, suspect });
    }

    pub(super) fn fail_connect(&mut self, now: Instant, id: ConnId, failure: Failure) {
        self.marks.hit(Mark::ConnectFailed);
        let connecting = self.conns.connecting(id);
        let Connecting { route, order, .. } = connecting;
        let (server, database, user, error) =
            (&order.address, &*route.database, &*route.user, &failure.error);
        let permit = order.permit;
        if route.variant.purpose == Purpose::Monitor {
            self.report_failed_monitor(id, &failure);
        } else if failure.calls_for_fallback() {
            self.marks.hit(Mark::ProtocolFallback);
            tracing::info!(%server, database, user, "trying protocol 3.0, as a login with 3.2 failed: {error}");
        } else {
            tracing::warn!(%server, database, user, "server login failed: {error}");
            self.counts.errors.count(Cause::ServerConnect);
        }
        self.end_connect(now, id, Event::OpenFailed(permit, failure));
    }

    /// Its pool has been paused or has another target now, or another process has taken over.
    pub(super) fn call_off_connect(&mut self, now: Instant, id: ConnId) {
        self.marks.hit(Mark::ConnectCalledOff);
        let permit = self.conns.connecting(id).order.permit;
        self.end_connect(now, id, Event::Closing(permit));
    }

    fn end_connect(&mut self, now: Instant, id: ConnId, event: Event) {
        let connecting = self.conns.connecting(id);
        let (pool, permit, is_open) = (connecting.pool, connecting.order.permit, connecting.is_open());
        self.report(pool, event);
        self.begin_closing(now, id, pool, permit);
        match is_open {
            true => self.outbox.push(Output::Finish(id)),
            false => self.finish_closing(id),
        }
    }
}
