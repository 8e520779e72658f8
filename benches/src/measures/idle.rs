//! What idle clients cost. The kernel's memory for their sockets is not part of it.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use pgshoal_tests::{DEADLINE, request};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::{Case, POOL_SIZE};
use crate::contender::{Contender, Kind, PGBOUNCER, Terms};
use crate::grid::Grid;
use crate::machine::Placement;
use crate::report::{Report, Target};
use crate::roles::login;
use crate::stage::Stage;
use crate::usage::Usage;

const WATCHED: Duration = Duration::from_secs(1);

struct IdleRun {
    bytes_per_client: f64,
    /// Reported too, since memory set aside at start-up does not show as growth.
    megabytes: f64,
    microseconds_a_second: f64,
}

pub(super) fn measure(stage: &Stage, placement: &Placement, report: &mut Report) {
    report.heading(&format!("{} idle clients, after a query each", stage.options.idle_clients));
    let (cases, contenders) =
        ([Case("plain", false), Case("TLS", true)], stage.contenders(&[Kind::Pgbouncer, Kind::Odyssey]));
    // Memory hardly differs between runs.
    let grid = Grid::take(stage.options.runs().div_ceil(2), &cases, &contenders, |case, contender| {
        run(stage, placement, contender, case.1)
    });
    let memory = grid.figure("Memory per idle client, bytes", 0, |run| run.bytes_per_client);
    report.table_and_chart(&memory, "memory");
    report.table(&grid.figure("Resident in all, MB", 1, |run| run.megabytes));
    report.table(&grid.figure("CPU while idle, µs a second", 0, |run| run.microseconds_a_second));
    for Case(case, _) in cases {
        let title = format!("Idle clients, {case}: memory over PgBouncer's");
        report.judge(&title, memory.against(case, PGBOUNCER), Target::AtMost(0.5));
    }
}

fn run(stage: &Stage, placement: &Placement, contender: &Contender, has_tls: bool) -> IdleRun {
    let count = stage.options.idle_clients;
    let pooler =
        contender.start(stage, placement, Terms { has_tls, ..Terms::new(stage.postgres, POOL_SIZE, count) });
    // These open the whole pool, and stay, so that the measured clients cannot reuse their memory.
    let mut warm_clients: Vec<_> = (0..POOL_SIZE).map(|_| pooler.connect()).collect();
    for statement in ["BEGIN", "SELECT 1", "COMMIT"] {
        warm_clients.iter_mut().for_each(|client| drop(client.run(statement)));
    }
    let resident = || pooler.processes[0].resident_bytes() as f64;
    let (before, tls) = (resident(), has_tls.then(|| trusting(stage)));
    let mut clients: Vec<_> =
        (0..count).map(|_| Client::after_a_query(pooler.address, tls.as_ref())).collect();
    let (after, usage) = (resident(), Usage::of(&pooler.pids()));
    thread::sleep(WATCHED);
    let spent = Usage::of(&pooler.pids()).since(&usage);
    // A pooler that had dropped clients would look cheap.
    clients.iter_mut().for_each(|client| client.ask(&request::query("SELECT 2")));
    // The side that closes first keeps its port in TIME_WAIT: the pooler has one, the clients thousands.
    drop(pooler);
    IdleRun {
        bytes_per_client: (after - before) / f64::from(count),
        megabytes: after / 1e6,
        microseconds_a_second: spent.seconds * 1e6 / WATCHED.as_secs_f64(),
    }
}

fn trusting(stage: &Stage) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_file(stage.authority.cert_file()).expect("a certificate"))
        .expect("a root");
    let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    Arc::new(
        builder
            .with_safe_default_protocol_versions()
            .expect("TLS versions")
            .with_root_certificates(roots)
            .with_no_client_auth(),
    )
}

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

struct Client(Box<dyn Stream>);

impl Client {
    fn after_a_query(address: SocketAddr, tls: Option<&Arc<ClientConfig>>) -> Self {
        let mut socket = TcpStream::connect(address).expect("reach the pooler");
        socket
            .set_nodelay(true)
            .and_then(|()| socket.set_read_timeout(Some(DEADLINE)))
            .expect("socket options");
        let mut client = match tls {
            None => Self(Box::new(socket)),
            Some(config) => {
                let mut answer = [0];
                socket
                    .write_all(&request::ssl_request())
                    .and_then(|()| socket.read_exact(&mut answer))
                    .expect("ask for TLS");
                assert_eq!(&answer, b"S");
                let session = ClientConnection::new(config.clone(), "localhost".try_into().expect("a name"));
                Self(Box::new(StreamOwned::new(session.expect("a TLS session"), socket)))
            }
        };
        client.ask(&login().parameter("application_name", "pgshoal-bench").startup_packet());
        client.ask(&request::query("SELECT 1"));
        client
    }

    fn ask(&mut self, request: &[u8]) {
        self.0.write_all(request).expect("send a request");
        let (mut reply, mut piece) = (Vec::new(), [0; 1024]);
        while !reply.ends_with(b"Z\0\0\0\x05I") {
            let length = self.0.read(&mut piece).expect("a reply");
            assert!(length > 0, "disconnected after {:?}", String::from_utf8_lossy(&reply));
            reply.extend(&piece[..length]);
        }
        assert_ne!(reply[0], b'E', "{:?}", String::from_utf8_lossy(&reply));
    }
}
