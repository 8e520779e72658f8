//! Each pooler's configuration, with no logging, checking or resetting that it can do without.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use pgshoal_tests::Site;

use super::{Contender, Kind};
use crate::roles::BENCH;
use crate::stage::Stage;

pub(super) const PGSHOAL_FILE: &str = "pgshoal.ini";
/// For the observers of a measurement, and for clients that are still leaving.
const SPARE_CLIENTS: u32 = 100;

#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) server: SocketAddr,
    pub(crate) pool_size: u32,
    pub(crate) clients: u32,
    /// For clients. Servers are reached in clear.
    pub(crate) has_tls: bool,
    /// With it, pgshoal and PgBouncer demand SCRAM.
    pub(crate) secret: Option<&'static str>,
}

impl Terms {
    pub(crate) fn new(server: SocketAddr, pool_size: u32, clients: u32) -> Self {
        Self { server, pool_size, clients, has_tls: false, secret: None }
    }
}

struct Plan<'a> {
    contender: &'a Contender,
    site: &'a Site,
    address: SocketAddr,
    terms: Terms,
    certificate: PathBuf,
    key: PathBuf,
}

/// Returns the arguments of each process.
pub(super) fn write(
    contender: &Contender,
    site: &Site,
    stage: &Stage,
    address: SocketAddr,
    terms: Terms,
) -> Vec<Vec<PathBuf>> {
    let certificate = site.write("cert.pem", &stage.certificate.cert_pem());
    let key = site.write("key.pem", &stage.certificate.key_pem());
    fs::set_permissions(&key, fs::Permissions::from_mode(0o600)).expect("make the key private");
    let plan = Plan { contender, site, address, terms, certificate, key };
    match (contender.kind, contender.workers) {
        (Kind::Pgshoal, workers) => {
            let own = format!("unix_socket_dir = {}\nworkers = {workers}", site.dir().display());
            vec![vec![site.write(PGSHOAL_FILE, &plan.ini(terms.pool_size, &own))]]
        }
        (Kind::Pgbouncer, 1) => {
            vec![vec![site.write("1.ini", &plan.ini(terms.pool_size, "unix_socket_dir ="))]]
        }
        (Kind::Pgbouncer, processes) => (1..=processes).map(|id| vec![plan.peer(id)]).collect(),
        (Kind::Odyssey, _) => vec![vec![site.write("odyssey.conf", &plan.odyssey())]],
        (Kind::Pgpool, _) => {
            let (settings, admins) = (site.write("pgpool.conf", &plan.pgpool()), site.write("pcp.conf", ""));
            vec![vec!["-n".into(), "-f".into(), settings, "-F".into(), admins]]
        }
        (Kind::Relay | Kind::Direct, _) => unreachable!("these have no settings"),
    }
}

impl Plan<'_> {
    fn ini(&self, pool_size: u32, own: &str) -> String {
        let Terms { server, clients, has_tls, secret, .. } = self.terms;
        let users =
            self.site.write("users.txt", &format!("\"{BENCH}\" \"{}\"\n", secret.unwrap_or_default()));
        let tls = format!(
            "client_tls_sslmode = allow\nclient_tls_cert_file = {}\nclient_tls_key_file = {}",
            self.certificate.display(),
            self.key.display()
        );
        [
            format!("[databases]\n{BENCH} = host={} port={}", server.ip(), server.port()),
            format!(
                "[pgbouncer]\nlisten_addr = {}\nlisten_port = {}",
                self.address.ip(),
                self.address.port()
            ),
            format!("auth_type = {}", if secret.is_some() { "scram-sha-256" } else { "trust" }),
            format!("auth_file = {}", users.display()),
            format!("default_pool_size = {pool_size}\nmax_client_conn = {}", clients + SPARE_CLIENTS),
            "pool_mode = transaction\nlisten_backlog = 4096\nlog_connections = 0\nlog_disconnections = 0"
                .to_owned(),
            if has_tls { tls } else { String::new() },
            own.to_owned(),
            self.contender.lines.clone(),
        ]
        .join("\n")
    }

    /// One PgBouncer of a fleet, with its part of the pool. Peers find each other by their Unix sockets.
    fn peer(&self, id: u32) -> PathBuf {
        let (processes, port) = (self.contender.workers, self.address.port());
        let folder = |id: u32| self.site.dir().join(format!("peer-{id}"));
        fs::create_dir(folder(id)).expect("a folder for a socket");
        let own = format!("so_reuseport = 1\npeer_id = {id}\nunix_socket_dir = {}", folder(id).display());
        let peers: String =
            (1..=processes).map(|id| format!("{id} = host={} port={port}\n", folder(id).display())).collect();
        let ini = self.ini(self.terms.pool_size.div_ceil(processes), &own);
        self.site.write(&format!("{id}.ini"), &format!("{ini}\n[peers]\n{peers}"))
    }

    fn odyssey(&self) -> String {
        let Terms { server, pool_size, clients, has_tls, .. } = self.terms;
        let (dir, workers) = (self.site.dir().display(), self.contender.workers);
        let (host, port, max_clients) = (self.address.ip(), self.address.port(), clients + SPARE_CLIENTS);
        let (server_host, server_port) = (server.ip(), server.port());
        let (certificate, key) = (self.certificate.display(), self.key.display());
        let tls = match has_tls {
            true => format!(r#"tls "allow" tls_cert_file "{certificate}" tls_key_file "{key}""#),
            false => String::new(),
        };
        format!(
            r#"daemonize no
log_format "%l %m\n"
log_to_stdout yes
log_config no
log_session no
log_stats no
log_query no
locks_dir "{dir}"
workers {workers}
client_max {max_clients}
cache_coroutine 1024
listen {{ host "{host}" port {port} backlog 4096 {tls} }}
storage "server" {{ type "remote" host "[{server_host}]:{server_port}" }}
database "{BENCH}" {{
    user "{BENCH}" {{
        authentication "none"
        storage "server"
        pool "transaction"
        pool_size {pool_size}
        pool_discard no
        pool_reserve_prepared_statement yes
    }}
}}
"#
        )
    }

    /// It has a process and a server for each client. Its raw mode neither balances nor replicates.
    fn pgpool(&self) -> String {
        let Terms { server, clients, has_tls, .. } = self.terms;
        let (dir, host, port) = (self.site.dir().display(), self.address.ip(), self.address.port());
        let (server_host, server_port) = (server.ip(), server.port());
        let (certificate, key) = (self.certificate.display(), self.key.display());
        // The port of its console only names a Unix socket in this folder.
        format!(
            "backend_clustering_mode = 'raw'
listen_addresses = '{host}'
port = {port}
socket_dir = '{dir}'
unix_socket_directories = '{dir}'
pcp_listen_addresses = ''
pcp_socket_dir = '{dir}'
pid_file_name = '{dir}/pgpool.pid'
logdir = '{dir}'
pool_passwd = ''
backend_hostname0 = '{server_host}'
backend_port0 = {server_port}
num_init_children = {}
max_pool = 1
child_life_time = 0
load_balance_mode = off
sr_check_period = 0
health_check_period = 0
ssl = {has_tls}
ssl_cert = '{certificate}'
ssl_key = '{key}'
",
            // pgbench opens one connection ahead of its clients.
            clients + 2
        )
    }
}
