//! The keys of `[databases]` and `[users]`.

use std::time::Duration;

use super::choices::{
    HOST_CHOICE, HostChoice, POOL_MODE, PoolMode, TARGET_SESSION_ATTRS, TargetSessionAttrs,
};
use crate::config::kind::Reading::{Decimal, OrUnset};
use crate::config::kind::{
    COUNT, Hidden, Host, Kind, NAME, NAME_OR_NONE, Optional, Password, Ports, TEXT, Timeout,
};
use crate::config::table::{Setting, Table, section};
use crate::config::{Confidential, Secret};

section! {
    /// An entry of `[databases]`.
    pub struct Database {}
    const DATABASE = {
        /// The server, or several parted by commas. Left out: the Unix socket in `unix_socket_dir`.
        host: Option<String> = None, Optional(Host);
        /// Which host of a list a new connection goes to: each in turn, or with `disable` the same one until it
        /// fails.
        load_balance_hosts: Option<HostChoice> = None, Optional(HOST_CHOICE);
        /// The server's port, or one for each host.
        port: Vec<u16> = vec![5432], Ports;
        /// Has the hosts watched, and work sent only to those that fit: see
        /// [Primaries and standbys](failover.md). Left out: none is watched. Not in PgBouncer.
        target_session_attrs: Option<TargetSessionAttrs> = None, Optional(TARGET_SESSION_ATTRS);
        /// Overrides the global `monitor_user`. Not in PgBouncer.
        monitor_user: Option<String> = None, Optional(NAME_OR_NONE);
        /// Overrides the global `max_replica_lag`. Not in PgBouncer.
        max_replica_lag: Option<Option<Duration>> = None, Optional(Timeout);
        /// Overrides the global `replica_lag_query`. Not in PgBouncer.
        replica_lag_query: Option<String> = None, Optional(TEXT);
        /// The database on the server. Left out: the name that the client asked for.
        dbname: Option<String> = None, Optional(NAME);
        /// Logs in to the server as this user for every client, in one pool. Left out: the client's user.
        user: Option<String> = None, Optional(NAME);
        /// The password of `user`. Left out: that user's entry in `auth_file`.
        password: Option<Secret> = None, Optional(Password);
        /// A file that holds the server password. It comes before `auth_file`. Not in PgBouncer.
        password_file: Option<String> = None, Optional(TEXT);
        /// A shell command that prints it, given `PGHOST`, `PGPORT`, `PGUSER` and `PGDATABASE`. Not in PgBouncer.
        password_command: Option<Confidential> = None, Optional(Hidden);
        /// Overrides the global `auth_user`.
        auth_user: Option<String> = None, Optional(NAME_OR_NONE);
        /// Overrides the global `auth_query`.
        auth_query: Option<String> = None, Optional(TEXT);
        /// Overrides the global `auth_dbname`.
        auth_dbname: Option<String> = None, Optional(TEXT);
        /// Overrides `default_pool_size`. 0: no limit.
        pool_size: Option<u32> = None, OrUnset(Decimal(Optional(COUNT)));
        /// Overrides the global `pool_mode`.
        pool_mode: Option<PoolMode> = None, Optional(POOL_MODE);
        /// Overrides the global `session_state`. Not in PgBouncer.
        session_state: Option<super::SessionState> = None, Optional(super::choices::SESSION_STATE);
        /// Overrides the global `max_pinned_connections`. Not in PgBouncer.
        max_pinned_connections: Option<u32> = None, Optional(COUNT);
        /// Overrides the global `min_pool_size`.
        min_pool_size: Option<u32> = None, OrUnset(Decimal(Optional(COUNT)));
        /// Overrides the global `reserve_pool_size`. It may be spelled `reserve_pool`.
        reserve_pool_size: Option<u32> = None, OrUnset(Decimal(Optional(COUNT)));
        /// Overrides the global `max_db_connections`, unless it is 0.
        max_db_connections: u32 = 0, OrUnset(Decimal(COUNT));
        /// Overrides the global `max_db_client_connections`, unless it is 0.
        max_db_client_connections: u32 = 0, OrUnset(Decimal(COUNT));
        /// Overrides the global `max_server_connections` for this entry's servers, whichever entry leads there,
        /// unless it is 0. The lowest counts. Not in PgBouncer.
        max_server_connections: u32 = 0, OrUnset(Decimal(COUNT));
        /// Overrides the global `server_lifetime`, unless it is 0.
        server_lifetime: Option<Duration> = None, OrUnset(Timeout);
        /// Overrides the global `query_wait_timeout`.
        query_wait_timeout: Option<Option<Duration>> = None, OrUnset(Optional(Timeout));
        /// Run on each new server before a client gets it. Its errors are only logged.
        connect_query: Option<String> = None, Optional(TEXT);
        /// Sent to the server at login.
        client_encoding: Option<String> = None, Optional(TEXT);
        /// Sent to the server at login.
        datestyle: Option<String> = None, Optional(TEXT);
        /// Sent to the server at login.
        timezone: Option<String> = None, Optional(TEXT);
        /// Sent to the server at login.
        application_name: Option<String> = None, Optional(TEXT);
    } + &[];
}

section! {
    /// An entry of `[users]`.
    pub struct UserSettings {}
    const USER = {
        /// Counts as this user's line in `auth_file`, and comes before it. Not in PgBouncer.
        password: Option<Secret> = None, Optional(Password);
        /// Overrides the database's and the global `pool_mode`.
        pool_mode: Option<PoolMode> = None, Optional(POOL_MODE);
        /// Overrides the database's and the global `session_state`. Not in PgBouncer.
        session_state: Option<super::SessionState> = None, Optional(super::choices::SESSION_STATE);
        /// Overrides the database's and the global `max_pinned_connections`. Not in PgBouncer.
        max_pinned_connections: Option<u32> = None, Optional(COUNT);
        /// Overrides the database's `pool_size` and `default_pool_size`. 0: no limit.
        pool_size: Option<u32> = None, OrUnset(Decimal(Optional(COUNT)));
        /// Overrides the database's and the global `reserve_pool_size`.
        reserve_pool_size: Option<u32> = None, OrUnset(Decimal(Optional(COUNT)));
        /// Overrides the global `max_user_connections`, unless it is 0.
        max_user_connections: u32 = 0, OrUnset(Decimal(COUNT));
        /// Overrides the global `max_user_client_connections`, unless it is 0.
        max_user_client_connections: u32 = 0, OrUnset(Decimal(COUNT));
        /// Overrides the database's and the global `query_wait_timeout`, in the pools of this server user.
        query_wait_timeout: Option<Option<Duration>> = None, OrUnset(Optional(Timeout));
        /// Overrides the global `query_timeout`, unless it is 0.
        query_timeout: Option<Duration> = None, OrUnset(Timeout);
        /// Overrides the global `transaction_timeout`, unless it is 0.
        transaction_timeout: Option<Duration> = None, OrUnset(Timeout);
        /// Overrides the global `idle_transaction_timeout`, unless it is 0.
        idle_transaction_timeout: Option<Duration> = None, OrUnset(Timeout);
        /// Overrides the global `client_idle_timeout`, unless it is 0.
        client_idle_timeout: Option<Duration> = None, OrUnset(Timeout);
    } + &[];
}
