//! Opening a server connection and logging in to it.

use std::sync::Arc;

use super::checkout::pool_in;
use super::server::{Backend, CancelTarget, idle_role};
use super::{Output, Role, Worker};
use crate::config::Address;
use crate::ids::{ConnId, Permit, PoolId};
use crate::login::{ScramKeys, ServerLogin, ServerWelcome};
use crate::marks::Mark;
use crate::pool::{Event, Failure};
use crate::relay::{Greeting, ServerSettings};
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
    scram_keys: Option<ScramKeys>,
    /// Once the socket is open.
    login: Option<(Address, ServerLogin)>,
}

impl Worker {
    pub(super) fn connect(
        &mut self,
        now: Instant,
        pool: PoolId,
        permit: Permit,
        scram_keys: Option<ScramKeys>,
    ) {
        let id = self.conns.insert(Role::Connecting(Box::new(Connecting {
            pool,
            permit,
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
        let (secret, keys) = (route.secret.clone(), connecting.scram_keys.take());
        let start = |out: &mut Vec<u8>| {
            ServerLogin::start(&route.user, &route.dbname, &route.startup_parameters, secret, keys, out)
        };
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
                let is_transient = error.has_code(sqlstate::CANNOT_CONNECT_NOW);
                self.fail_connect(now, id, Failure { error, is_transient });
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
            settings: ServerSettings::new(greeting.clone()),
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
    }

    pub(super) fn fail_to_reach(&mut self, now: Instant, id: ConnId, error: &ConnectError) {
        let pool = self.conns.connecting(id).pool;
        let address = &self.pool(pool).route.address;
        let message = format_args!("could not connect to server {address}: {}", error.reason);
        let failure = Failure {
            error: ErrorResponse::new(sqlstate::CONNECTION_FAILURE, message),
            is_transient: error.is_local,
        };
        self.fail_connect(now, id, failure);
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
        self.fail_to_reach(
            now,
            id,
            &ConnectError { reason: "server_connect_timeout".into(), is_local: false },
        );
    }

    fn fail_connect(&mut self, now: Instant, id: ConnId, failure: Failure) {
        self.marks.hit(Mark::ConnectFailed);
        let connecting = self.conns.connecting(id);
        let (pool, permit, is_open) = (connecting.pool, connecting.permit, connecting.login.is_some());
        let route = &self.pool(pool).route;
        let (database, user) = (&*route.database, &*route.user);
        tracing::warn!(server = %route.address, database, user, "server login failed: {}", failure.error);
        self.report(pool, Event::OpenFailed(permit, failure));
        self.begin_closing(now, id, pool, permit);
        match is_open {
            true => self.outbox.push(Output::Finish(id)),
            false => self.finish_closing(id),
        }
    }
}
