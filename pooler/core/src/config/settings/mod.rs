//! Every key of every section, defined once: parsing, defaults, `SHOW CONFIG` and `docs/settings.md` all
//! come from these tables.

mod choices;
mod entries;

use std::collections::BTreeMap;
use std::time::Duration;

pub use choices::{HostChoice, LogFormat, PoolMode, ProtocolVersion, SessionState, TargetSessionAttrs};
pub(super) use choices::{POOL_MODE, TARGET_SESSION_ATTRS};
pub(super) use entries::{DATABASE, USER};
pub use entries::{Database, UserSettings};

use super::inert::INERT_GLOBAL;
use super::kind::Reading::{OrEmpty, OrUnset, Whole};
use super::kind::{
    COUNT, Cidr, ENDPOINT_OR_NONE, FileMode, Hidden, Integer, Kind, LISTEN_ADDRESS, ListOf, LowerCase, NAME,
    NAME_OR_NONE, PORT, PositiveSeconds, Seconds, Switch, TEXT, Timeout,
};
use super::peers::{CANCEL_KEY_LENGTH, CancelKeyLength, LIMIT_SCOPE, LimitScope, PeerEntry};
use super::ports::PortEntry;
use super::secret::{AuthType, Confidential, Users};
use super::show::Spelling;
use super::table::{Setting, Table, section};
use super::tls::{CHANNEL_BINDING, ChannelBinding, NEGOTIATION, Negotiation, SSL_MODE, SslMode};
use super::{Hba, Idents, Network};
use choices::{AUTH_TYPE, LOG_FORMAT, PROTOCOL_VERSION, SYSLOG_FACILITY};

/// Stands for a query with no text, since no text at all turns the check off.
pub(crate) const EMPTY_QUERY: &str = "<empty>";

/// What the process knows of itself and no file says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Process {
    pub uid: Option<u32>,
    /// The origin of the node's clock, as time since 1970.
    pub origin: Duration,
    /// When it started, after that origin. A process that takes over has its predecessor's clock.
    pub started: Duration,
}

/// Every name is qualified, so that nothing on the `search_path` of `auth_user` can stand in for it.
const AUTH_QUERY: &str = "SELECT rolname, CASE WHEN rolvaliduntil OPERATOR(pg_catalog.<) pg_catalog.now() THEN NULL \
    ELSE rolpassword END FROM pg_catalog.pg_authid WHERE rolname OPERATOR(pg_catalog.=) $1 AND rolcanlogin";

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

section! {
    /// The whole configuration. The defaults are PgBouncer's.
    pub struct Config {
        pub databases: BTreeMap<String, Database>,
        /// The `[users]` section.
        pub user_settings: BTreeMap<String, UserSettings>,
        pub peers: BTreeMap<u16, PeerEntry>,
        pub ports: BTreeMap<u16, PortEntry>,
        /// The content of `auth_file`.
        pub users: Users,
        /// The content of `auth_hba_file` and `auth_ident_file`.
        pub hba: Hba,
        pub idents: Idents,
        pub process: Process,
        pub spelling: Spelling,
    }
    const GLOBAL = {
        /// Where to listen for TCP connections; `*` is every address. Empty: the Unix socket only.
        listen_addr: Vec<String> = Vec::new(), ListOf(LISTEN_ADDRESS), restart;
        /// The TCP port, and the number in the name of the Unix socket. `[ports]` adds further ones.
        listen_port: u16 = 6432, PORT, restart;
        /// How many connections the kernel queues on each listening socket.
        listen_backlog: u32 = 128, COUNT, restart;
        /// The directory of the Unix socket, and of the sockets of databases without `host`. A leading `@`
        /// means the abstract namespace. Empty: no Unix socket.
        unix_socket_dir: String = "/tmp".into(), TEXT, restart;
        /// The permissions of the Unix socket.
        unix_socket_mode: u32 = 0o777, FileMode, restart;
        /// The group of the Unix socket. Empty: that of the process.
        unix_socket_group: String = String::new(), TEXT, restart;
        /// The system user to become after starting as root. Empty: the one that started it.
        user: String = String::new(), TEXT, restart;
        /// A file to write the process id to. Empty: none.
        pidfile: String = String::new(), TEXT, restart;
        /// Lets other processes listen on the same port. Workers do not need it.
        so_reuseport: bool = false, Switch, restart;
        /// This process's number in `[peers]`, and in the cancel keys that it hands out. 0: none.
        peer_id: u16 = 0, Integer(0, 16_383);
        /// With `fleet`, the limits on server connections hold for all of `[peers]` together: see
        /// [Fleet](fleet.md). Not in PgBouncer.
        limit_scope: LimitScope = LimitScope::Node, LIMIT_SCOPE, restart;
        /// What the nodes of a fleet know each other by: the same random text of at least 16 bytes on each. Not in
        /// PgBouncer.
        peer_secret: Confidential = Confidential::default(), Hidden;
        /// How long a peer may be silent before what it has borrowed is taken back. Not in PgBouncer.
        peer_loss_timeout: Option<Duration> = Some(seconds(30)), Timeout;
        /// The cancel keys of clients that speak protocol 3.2. PgBouncer forwards only `short` ones, so `auto` gives
        /// those if there are `[peers]` and `limit_scope` is `node`. Not in PgBouncer.
        cancel_key_length: CancelKeyLength = CancelKeyLength::Auto, CANCEL_KEY_LENGTH;
        /// Threads that serve connections. 0: one for each core that the process may use. Not in PgBouncer.
        workers: u16 = 0, Integer(0, 1024), restart;
        /// `host:port` for `/metrics`, `/healthz` and `/readyz` over HTTP. Empty: off. Not in PgBouncer.
        metrics_addr: String = String::new(), ENDPOINT_OR_NONE, restart;

        /// Accepts a TCP connection only once it has sent something. Linux only.
        tcp_defer_accept: bool = true, Switch;
        /// Turns TCP keepalive on, towards clients and servers.
        tcp_keepalive: bool = true, Switch;
        /// Unanswered keepalive probes after which a connection is dropped. 0: the system's default.
        tcp_keepcnt: u32 = 0, Integer(0, 127);
        /// Seconds of silence before the first probe. 0: the system's default.
        tcp_keepidle: u32 = 0, Integer(0, 32_767);
        /// Seconds between probes. 0: the system's default.
        tcp_keepintvl: u32 = 0, Integer(0, 32_767);
        /// The size of each socket's send and receive buffer. 0: the system's default.
        tcp_socket_buffer: u32 = 0, COUNT;
        /// Milliseconds for which sent data may stay unacknowledged. 0: the system's default. Linux only.
        tcp_user_timeout: u32 = 0, COUNT;
        /// How long the addresses of a host name are believed, and how often a name in use is looked up again.
        dns_max_ttl: Duration = seconds(15), Seconds;
        /// How long a failed look-up is remembered.
        dns_nxdomain_ttl: Duration = seconds(15), Seconds;

        /// How clients prove who they are: see [Security](security.md#methods).
        auth_type: AuthType = AuthType::Md5, AUTH_TYPE;
        /// The file of users and their passwords.
        auth_file: String = String::new(), TEXT;
        /// The rules for `auth_type = hba`, in the format of `pg_hba.conf`.
        auth_hba_file: String = String::new(), TEXT;
        /// The maps that those rules name, in the format of `pg_ident.conf`.
        auth_ident_file: String = String::new(), TEXT;
        /// Runs `auth_query` for users that are not in `auth_file`. Empty: nobody is looked up.
        auth_user: String = String::new(), NAME_OR_NONE;
        /// Takes a user's name as `$1`, and returns that name and the user's secret.
        auth_query: String = AUTH_QUERY.into(), TEXT;
        /// The entry of `[databases]` in which `auth_query` runs. Empty: the one that the client asked for.
        auth_dbname: String = String::new(), TEXT;
        /// For `auth_type = ldap`: the options of an `ldap` line in `pg_hba.conf`.
        auth_ldap_options: Confidential = Confidential::default(), Hidden;
        /// The PAM service, unless an HBA rule names one. Not in PgBouncer.
        auth_pam_service: String = "pgbouncer".into(), NAME;
        /// A directory that holds the PAM service's file. Empty: the system's. Not in PgBouncer.
        auth_pam_dir: String = String::new(), TEXT, restart;
        /// How long `passthrough` remembers that the server took a password. Not in PgBouncer.
        auth_passthrough_ttl: Duration = seconds(60), Seconds;
        /// A long random text from which made-up SCRAM salts are derived, so that they are the same after a
        /// restart and on every node. Empty: new at each start. Not in PgBouncer.
        auth_mock_secret: Confidential = Confidential::default(), Hidden, restart;
        /// The iteration count for SCRAM with a password that is stored as plain text.
        scram_iterations: u32 = 4096, Integer(1, i32::MAX.unsigned_abs());
        /// The age at which a password from `password_file` or `password_command` is fetched again. Not in
        /// PgBouncer.
        password_refresh_interval: Duration = seconds(300), Seconds;
        /// Connections from these addresses must begin with a PROXY header, version 1 or 2, and no others may.
        /// Not in PgBouncer.
        proxy_protocol_networks: Vec<Network> = Vec::new(), ListOf(Cidr);

        /// `allow` and `prefer` offer TLS to clients, `require` insists on it, and `verify-ca` and `verify-full`
        /// also insist on a client certificate. Unix sockets have no TLS.
        client_tls_sslmode: SslMode = SslMode::Disable, SSL_MODE;
        /// The certificate that clients see, with its intermediates behind it.
        client_tls_cert_file: String = String::new(), TEXT;
        /// Its private key.
        client_tls_key_file: String = String::new(), TEXT;
        /// The authorities of client certificates.
        client_tls_ca_file: String = String::new(), TEXT;
        /// `tlsv1.2`, `tlsv1.3` or both; `secure` and `all` mean both.
        client_tls_protocols: String = "secure".into(), TEXT;
        /// An OpenSSL cipher string for TLS 1.2.
        client_tls_ciphers: String = "default".into(), TEXT;
        /// The cipher suites for TLS 1.3, parted by colons. Empty: all.
        client_tls13_ciphers: String = String::new(), TEXT;
        /// The group for key exchange, or `auto`.
        client_tls_ecdhcurve: String = "auto".into(), TEXT;
        /// It has no effect, as no cipher with finite-field Diffie-Hellman is offered.
        client_tls_dheparams: String = "auto".into(), TEXT;
        /// As libpq's `sslmode`, towards servers over TCP.
        server_tls_sslmode: SslMode = SslMode::Prefer, SSL_MODE;
        /// The authorities of server certificates.
        server_tls_ca_file: String = String::new(), TEXT;
        /// The certificate that servers see.
        server_tls_cert_file: String = String::new(), TEXT;
        /// Its private key.
        server_tls_key_file: String = String::new(), TEXT;
        /// As `client_tls_protocols`.
        server_tls_protocols: String = "secure".into(), TEXT;
        /// As `client_tls_ciphers`.
        server_tls_ciphers: String = "default".into(), TEXT;
        /// As `client_tls13_ciphers`.
        server_tls13_ciphers: String = String::new(), TEXT;
        /// As libpq's `sslnegotiation`: `direct` saves a round trip, from PostgreSQL 17 on. Not in PgBouncer.
        server_tls_negotiation: Negotiation = Negotiation::Postgres, NEGOTIATION;
        /// As libpq's `channel_binding`. Not in PgBouncer.
        server_channel_binding: ChannelBinding = ChannelBinding::Prefer, CHANNEL_BINDING;

        /// Users who may run every command of the console.
        admin_users: Vec<String> = Vec::new(), ListOf(NAME);
        /// Users who may run the console's `SHOW` commands.
        stats_users: Vec<String> = Vec::new(), ListOf(NAME);
        /// Adds the client's address and port to the `application_name` that it logs in with.
        application_name_add_host: bool = false, Switch;
        /// A notice that each client gets at login. Empty: none.
        login_notify_message: String = String::new(), TEXT;
        /// Closes a client that uses the simple query protocol.
        disable_pqexec: bool = false, Switch, restart;
        /// The longest message of a client or a server, in bytes. A longer one closes the client.
        max_packet_size: u32 = i32::MAX.unsigned_abs(), Integer(0, u32::MAX);
        /// Startup parameters to drop. All others are applied for their client.
        ignore_startup_parameters: Vec<String> = Vec::new(), ListOf(LowerCase(TEXT));

        /// When a server goes back to its pool: after the client leaves, after each transaction, or after
        /// each statement.
        pool_mode: PoolMode = PoolMode::Session, POOL_MODE;
        /// In transaction and statement mode, what becomes of `SET`, `LISTEN`, advisory locks and the like: see
        /// [Session state](session-state.md). Not in PgBouncer.
        session_state: SessionState = SessionState::Follow, choices::SESSION_STATE;
        /// The most servers of one pool that are pinned to their clients. Empty: all but a quarter of its size,
        /// rounded down. 0: no limit. Not in PgBouncer.
        max_pinned_connections: Option<u32> = None, OrEmpty(super::kind::Optional(COUNT));
        /// The most client connections, over all workers.
        max_client_conn: u32 = 100, COUNT;
        /// The most server connections for one pair of database and user. 0: no limit.
        default_pool_size: u32 = 20, COUNT;
        /// Servers that a pool keeps open while it has a client, and always if its entry has `user`.
        min_pool_size: u32 = 0, COUNT;
        /// Servers that a pool may open beyond its size, for clients that have waited `reserve_pool_timeout`.
        reserve_pool_size: u32 = 0, COUNT;
        /// How long a client waits before the reserve is used.
        reserve_pool_timeout: Option<Duration> = Some(seconds(5)), Timeout;
        /// The most server connections for one database, over all its users. 0: no limit.
        max_db_connections: u32 = 0, OrUnset(COUNT);
        /// The most server connections for one user, over all databases. 0: no limit.
        max_user_connections: u32 = 0, OrUnset(COUNT);
        /// The most connections to one PostgreSQL server, over all pools. A server is a host, as it is spelled,
        /// and a port. 0: no limit. Not in PgBouncer.
        max_server_connections: u32 = 0, OrUnset(COUNT);
        /// The most clients of one database. 0: no limit.
        max_db_client_connections: u32 = 0, OrUnset(COUNT);
        /// The most clients of one user. 0: no limit.
        max_user_client_connections: u32 = 0, OrUnset(COUNT);

        /// The most prepared statements that one server keeps, in transaction and statement mode. Clients may
        /// have more. 0: statements do not follow their client.
        max_prepared_statements: u32 = 200, COUNT;
        /// The most bytes of prepared statements that one server keeps, unless a single one is longer. Not in
        /// PgBouncer.
        max_server_prepared_bytes: u32 = 16 << 20, COUNT;
        /// The most bytes of named statements that one client may have. Not in PgBouncer.
        max_client_prepared_bytes: u32 = 32 << 20, COUNT;
        /// The most bytes of statements in the process. A client below 256 KiB is never refused for it. Not in
        /// PgBouncer.
        max_prepared_bytes: u32 = 1 << 30, COUNT;
        /// How long a batch that only prepares and closes waits for a server, before pgshoal answers it. Not in
        /// PgBouncer.
        prepare_wait_timeout: Option<Duration> = Some(Duration::from_millis(100)), Timeout;

        /// Run on a server when a client in session mode has left it. Empty: nothing.
        server_reset_query: String = "DISCARD ALL".into(), TEXT;
        /// Runs `server_reset_query` at every release, in all pool modes.
        server_reset_query_always: bool = false, Switch;
        /// Runs `server_reset_query` whenever a server goes to another client than its last, in all pool modes. Not in
        /// PgBouncer.
        server_reset_on_handover: bool = false, Switch;
        /// Run on a server that has been idle for `server_check_delay`, before a client gets it. `<empty>` is a
        /// query with no text. Empty: no check.
        server_check_query: String = EMPTY_QUERY.into(), TEXT;
        /// How long a released server is trusted without that check.
        server_check_delay: Duration = seconds(30), Seconds;
        /// Closes a client in session mode between transactions, once its server is due to be closed.
        server_fast_close: bool = false, Switch;
        /// Hands out the server that has been idle longest, not the one used last.
        server_round_robin: bool = false, Switch;
        /// A server this old, or up to a tenth younger, is closed once unused. 0: each server is used once.
        server_lifetime: Duration = seconds(3600), Seconds;
        /// The pause after a failed connect for `min_pool_size`. While clients wait, the pause starts at 50 ms,
        /// doubles, and passes neither this nor 1 s.
        server_login_retry: Duration = seconds(15), Seconds;
        /// How long a server that is being closed counts against the limits if PostgreSQL does not end the
        /// connection. Not in PgBouncer.
        server_close_timeout: Duration = seconds(5), PositiveSeconds;
        /// The protocol version that servers are asked for. One that refuses 3.2 is asked again for 3.0, so
        /// this is needed only for a proxy that takes 3.2 and then drops long cancel keys. Not in PgBouncer.
        server_max_protocol_version: ProtocolVersion = ProtocolVersion::V3_2, PROTOCOL_VERSION;
        /// A server idle for this long is closed.
        server_idle_timeout: Option<Duration> = Some(seconds(600)), Timeout;
        /// How long a login to a server, or a statement of pgshoal's own, may take.
        server_connect_timeout: Option<Duration> = Some(seconds(15)), Timeout;
        /// How long a client may wait for a server before it is disconnected.
        query_wait_timeout: Option<Duration> = Some(seconds(120)), Timeout;
        /// How long a client waits for a server before it gets a notice that it is queued.
        query_wait_notify: Option<Duration> = Some(seconds(5)), Whole(Timeout);
        /// A client whose request has run this long is closed, and the request is cancelled.
        query_timeout: Option<Duration> = None, Timeout;
        /// A client whose transaction has been open this long is closed.
        transaction_timeout: Option<Duration> = None, Timeout;
        /// A client that has been idle in a transaction this long is closed.
        idle_transaction_timeout: Option<Duration> = None, Timeout;
        /// A client that has been idle with no server this long is closed.
        client_idle_timeout: Option<Duration> = None, Timeout;
        /// A client this old, or up to a tenth younger, is closed [between transactions](pools.md#client-lifetime).
        /// Not in PgBouncer.
        client_lifetime: Option<Duration> = None, Timeout;
        /// How long SIGTERM only makes `/readyz` fail, so that a load balancer can notice before the ports close. Not
        /// in PgBouncer.
        shutdown_delay: Duration = Duration::ZERO, Seconds;
        /// The longest that a shutdown waits for clients after that. With it, SIGTERM closes them
        /// [one by one](operations.md#rolling-restart) between transactions. Not in PgBouncer.
        shutdown_timeout: Option<Duration> = None, Timeout;
        /// How long the console remembers a database of the `*` entry, with its statistics, after its last use.
        autodb_idle_timeout: Option<Duration> = Some(seconds(3600)), Timeout;
        /// How long `SHOW POOLS` lists a pool that has no connections.
        pool_idle_timeout: Option<Duration> = None, Timeout;
        /// How long a client may take to log in.
        client_login_timeout: Option<Duration> = Some(seconds(60)), Timeout;
        /// How long passing a cancel request on to a server may take.
        cancel_wait_timeout: Option<Duration> = Some(seconds(10)), Timeout;

        /// Who watches the hosts of a database with `target_session_attrs`. It needs no privilege, and its password is
        /// in `auth_file`. Empty: the login of one of the database's pools. Not in PgBouncer.
        monitor_user: String = String::new(), NAME_OR_NONE;
        /// How often each such host is asked for its role. Not in PgBouncer.
        monitor_interval: Duration = Duration::from_millis(500), PositiveSeconds;
        /// A host that takes this long to answer its monitor counts as unreachable. Not in PgBouncer.
        monitor_timeout: Duration = seconds(5), PositiveSeconds;
        /// A watched standby gets no work while it is further behind than this, or its lag is unknown. Not in
        /// PgBouncer.
        max_replica_lag: Option<Duration> = None, Timeout;
        /// Returns a standby's lag in seconds, or NULL if that is unknown. Empty: its position in the WAL is compared
        /// with the primary's. Not in PgBouncer.
        replica_lag_query: String = String::new(), TEXT;

        /// A file that the log is appended to. A reload opens it again. Empty: none.
        logfile: String = String::new(), TEXT;
        /// Sends the log to syslog.
        syslog: bool = false, Switch;
        /// The name under which it does.
        syslog_ident: String = "pgbouncer".into(), TEXT;
        /// The facility under which it does.
        syslog_facility: String = "daemon".into(), SYSLOG_FACILITY;
        /// The socket of the syslog daemon. Empty: the system's. Not in PgBouncer.
        syslog_socket: String = String::new(), TEXT;
        /// `json` writes one object a line. Not in PgBouncer.
        log_format: LogFormat = LogFormat::Text, LOG_FORMAT;
        /// Logs the errors that pgshoal itself sends to clients.
        log_pooler_errors: bool = true, Switch;
        /// Logs a transaction once it has held its server this long. Not in PgBouncer.
        log_long_checkout: Option<Duration> = None, Timeout;
        /// Logs the node's averages at the end of each `stats_period`.
        log_stats: bool = true, Switch;
        /// The time over which the console's averages are taken.
        stats_period: Option<Duration> = Some(seconds(60)), Whole(Timeout);
        /// Logs each login.
        log_connections: bool = true, Switch;
        /// Logs each disconnection, with its reason.
        log_disconnections: bool = true, Switch;
        /// Above 0, moves of servers between workers and cancels are logged too.
        verbose: u8 = 0, Integer(0, u8::MAX);
    } + INERT_GLOBAL;
}

pub(super) fn is_known_key(key: &str) -> bool {
    GLOBAL.keys().chain(DATABASE.keys()).chain(USER.keys()).any(|known| known == key)
}
