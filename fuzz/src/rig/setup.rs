//! The small configuration that an input picks.

use std::sync::LazyLock;
use std::time::Duration;

use pgshoal_core::config::{
    AuthType, Config, Database, PoolMode, Process, Secret, SessionState, Users, parse_auth_file,
};

use super::password::{PASSWORD, md5_secret, scram_verifier};

/// The first three have [`PASSWORD`], each stored in the way that its name says.
pub(super) const USERS: [&str; 6] = ["scram", "md5", "plain", "other", "empty", "unlisted"];
pub(super) const DATABASES: [&str; 4] = ["app", "shared", "session", "missing"];

pub(super) const OWNER_UID: u32 = 70;

/// There is room for one flood.
pub(super) const MAX_PREPARED_BYTES: u32 = 45_000;

const AUTH_TYPES: [AuthType; 5] =
    [AuthType::Trust, AuthType::Plain, AuthType::Md5, AuthType::ScramSha256, AuthType::Any];
const POOL_MODES: [PoolMode; 3] = [PoolMode::Transaction, PoolMode::Session, PoolMode::Statement];

const SESSION_STATES: [SessionState; 4] =
    [SessionState::Follow, SessionState::Strict, SessionState::Observe, SessionState::Off];

static AUTH_FILE: LazyLock<Users> = LazyLock::new(|| {
    let secrets = [
        scram_verifier(PASSWORD),
        format!("md5{}", md5_secret("md5")),
        PASSWORD.to_owned(),
        scram_verifier("no client knows this"),
        scram_verifier(""),
    ];
    let lines = USERS.iter().zip(secrets).map(|(user, secret)| format!("\"{user}\" \"{secret}\"\n"));
    parse_auth_file("users", lines.collect::<String>().as_bytes()).expect("the file is valid")
});

/// Each field picks from a list, or is a set of bits.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Setup {
    pub(crate) workers: u8,
    pub(crate) client_auth: u8,
    pub(crate) server_auth: u8,
    pub(crate) pool_mode: u8,
    pub(crate) limits: u8,
    pub(crate) timeouts: u8,
    pub(crate) switches: u8,
    /// The size of the reads that are compared with whole ones.
    pub(crate) piece: u8,
}

impl Setup {
    pub(crate) fn from_bytes(bytes: [u8; 8]) -> Self {
        let [workers, client_auth, server_auth, pool_mode, limits, timeouts, switches, piece] = bytes;
        Self { workers, client_auth, server_auth, pool_mode, limits, timeouts, switches, piece }
    }

    pub(crate) fn to_bytes(self) -> [u8; 8] {
        let Self { workers, client_auth, server_auth, pool_mode, limits, timeouts, switches, piece } = self;
        [workers, client_auth, server_auth, pool_mode, limits, timeouts, switches, piece]
    }

    pub(super) fn auth_type(self) -> AuthType {
        pick(&AUTH_TYPES, self.client_auth)
    }

    pub(super) fn config(self) -> Config {
        let limit = |position: u8| u32::from(self.limits >> (2 * position) & 3);
        let is_odd = |position: u8| self.timeouts >> position & 1 == 1;
        let timeout = |position, millis| (!is_odd(position)).then(|| Duration::from_millis(millis));
        let switch = |position: u8| self.switches >> position & 1 == 1;
        let mut users = AUTH_FILE.clone();
        if self.auth_type() == AuthType::ScramSha256 {
            // Each node would derive its keys with 4,096 iterations.
            users.remove("plain");
        }
        Config {
            users,
            databases: DATABASES.map(String::from).into_iter().zip(self.databases()).collect(),
            auth_type: self.auth_type(),
            server_tls_sslmode: pgshoal_core::config::SslMode::Disable,
            pool_mode: pick(&POOL_MODES, self.pool_mode),
            session_state: pick(&SESSION_STATES, self.pool_mode >> 4),
            server_reset_on_handover: self.pool_mode >> 7 == 1,
            default_pool_size: (limit(0) + 1) % 4,
            max_db_connections: limit(1),
            max_user_connections: limit(2),
            max_client_conn: [100, 4, 2, 1][limit(3) as usize],
            server_idle_timeout: timeout(0, 20_000),
            server_connect_timeout: timeout(1, 3000),
            query_wait_timeout: timeout(2, 5000),
            client_login_timeout: timeout(3, 4000),
            cancel_wait_timeout: timeout(4, 1500),
            server_lifetime: Duration::from_secs(pick(&[60, 2, 0, 60], self.timeouts >> 5 & 3)),
            server_login_retry: Duration::from_secs(if is_odd(7) { 0 } else { 15 }),
            server_close_timeout: Duration::from_secs(2),
            server_round_robin: switch(0),
            server_reset_query_always: switch(1),
            server_reset_query: if switch(2) { "" } else { "DISCARD ALL" }.into(),
            ignore_startup_parameters: Vec::from_iter(switch(3).then(|| "search_path".into())),
            max_prepared_statements: pick(&[200, 1, 2, 0], self.switches >> 4),
            max_client_prepared_bytes: if switch(6) { 400 } else { MAX_PREPARED_BYTES },
            max_server_prepared_bytes: if switch(6) { 300 } else { MAX_PREPARED_BYTES },
            prepare_wait_timeout: (!switch(7)).then(|| Duration::from_millis(100)),
            process: Process { uid: Some(OWNER_UID), ..Process::default() },
            // Its timer would never come to rest.
            stats_period: None,
            ..Config::default()
        }
    }

    fn databases(self) -> [Database; 3] {
        let user = (self.auth_type() == AuthType::Any).then(|| "md5".into());
        let app = Database { host: Some("127.0.0.1".into()), user, ..Database::default() };
        let password = Some(Secret::Plain(PASSWORD.into()));
        let shared =
            Database { user: Some("owner".into()), password, timezone: Some("UTC".into()), ..app.clone() };
        let session = Database { pool_mode: Some(PoolMode::Session), ..app.clone() };
        [app, shared, session]
    }
}

pub(super) fn pick<T: Copy>(options: &[T], choice: u8) -> T {
    options[usize::from(choice) % options.len()]
}

/// Jobs derive keys and need nothing else.
pub(super) struct NoServices;

impl pgshoal_core::Outside for NoServices {
    fn resolve(&self, _: &str) -> Result<Vec<std::net::IpAddr>, String> {
        Ok(vec![[127, 0, 0, 1].into()])
    }

    fn check_ldap(&self, _: &pgshoal_core::config::LdapOptions, _: &str, _: &[u8]) -> Result<bool, String> {
        unreachable!()
    }
    fn check_pam(&self, _: &str, _: &str, _: &[u8], _: Option<std::net::IpAddr>) -> Result<bool, String> {
        unreachable!()
    }
    fn user_name(&self, _: u32) -> Result<String, String> {
        unreachable!()
    }
    fn fetch_password(&self, _: &pgshoal_core::config::PasswordSource) -> Result<String, String> {
        unreachable!()
    }
}
