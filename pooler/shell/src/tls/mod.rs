//! TLS on both legs. The core decides when to start it; this does it.

mod ciphers;
mod files;
mod negotiable;
#[cfg(feature = "ldap")]
mod other_servers;
mod session;
mod setup;
mod stream;
#[cfg(test)]
mod tests;
mod verifier;
mod x509;

use std::future::poll_fn;
use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};

use aws_lc_rs::digest;
#[cfg(feature = "ldap")]
pub(crate) use other_servers::verifying_client;
use pgshoal_core::config::Config;
use pgshoal_core::{CertificateNames, TlsFacts, TlsStart};
use rustls::client::UnbufferedClientConnection;
use rustls::pki_types::{ServerName, UnixTime};
use rustls::server::UnbufferedServerConnection;
use rustls::{CertificateError, ClientConfig, CommonState, ProtocolVersion};
use session::{Connection, Session};
use setup::{Acceptor, ClientLeg, ServerLeg};
pub(crate) use stream::{DetachedTlsStream, TlsStream};
use tokio::io::AsyncWrite;
use tokio::net::TcpStream;
use x509::{Certificate, Purpose};

const ALPN: &[u8] = b"postgresql";

/// The settings and what their files held when they were last good. Clones share a reload.
#[derive(Clone)]
pub(crate) struct Tls(Arc<Mutex<Loaded>>);

struct Legs {
    clients: Option<ClientLeg>,
    servers: Option<ServerLeg>,
}

/// Locked briefly for each handshake.
#[derive(Clone)]
struct Loaded {
    legs: Arc<Legs>,
    acceptor: Option<Arc<Acceptor>>,
    connector: Option<Arc<ClientConfig>>,
    /// Of the bytes that `connector` was made from.
    server_digest: Vec<u8>,
}

/// Whether connections to servers were made with files that have since changed.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum ServerFiles {
    Same,
    Changed,
}

impl Tls {
    /// Also returns warnings.
    pub(crate) fn load(config: &Config) -> Result<(Self, Vec<String>), String> {
        let mut warnings = Vec::new();
        let clients = ClientLeg::new(config, &mut warnings)?;
        let legs = Arc::new(Legs { clients, servers: ServerLeg::new(config, &mut warnings)? });
        Ok((Self::read_files(legs, &mut warnings)?, warnings))
    }

    pub(crate) fn files(&self) -> Vec<PathBuf> {
        let legs = self.loaded().legs.clone();
        let Legs { clients, servers } = &*legs;
        let files = clients.iter().map(|leg| &leg.files).chain(servers.iter().map(|leg| &leg.files));
        let mut paths: Vec<_> = files.flat_map(files::Files::paths).collect();
        paths.sort();
        paths.dedup();
        paths
    }

    /// Reads every file again. New handshakes use all of them, or after an error none.
    pub(crate) fn reload(&self) -> Result<ServerFiles, String> {
        let (legs, mut warnings) = (self.loaded().legs.clone(), Vec::new());
        let next = Self::read_files(legs, &mut warnings)?;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(self.adopt(&next))
    }

    /// A leg that `next` turns off can still shake hands, since the workers hear of the change later.
    pub(crate) fn adopt(&self, next: &Self) -> ServerFiles {
        let next = next.loaded().clone();
        let mut loaded = self.loaded();
        let is_same = next.server_digest == loaded.server_digest;
        let acceptor = next.acceptor.or(loaded.acceptor.take());
        *loaded = Loaded { acceptor, connector: next.connector.or(loaded.connector.take()), ..next };
        if is_same { ServerFiles::Same } else { ServerFiles::Changed }
    }

    fn read_files(legs: Arc<Legs>, warnings: &mut Vec<String>) -> Result<Self, String> {
        let acceptor = legs.clients.as_ref().map(|leg| leg.read(warnings)).transpose()?.map(Arc::new);
        let mut digest = digest::Context::new(&digest::SHA256);
        let connector = legs.servers.as_ref().map(|leg| leg.read(&mut digest, warnings)).transpose()?;
        let (connector, server_digest) = (connector.map(Arc::new), digest.finish().as_ref().to_vec());
        Ok(Self(Arc::new(Mutex::new(Loaded { legs, acceptor, connector, server_digest }))))
    }

    fn loaded(&self) -> MutexGuard<'_, Loaded> {
        self.0.lock().expect("a panic ends the process")
    }

    /// Writes `unwritten` in clear, and then shakes hands.
    pub(crate) async fn secure(
        self,
        mut socket: TcpStream,
        unwritten: Vec<u8>,
        start: TlsStart,
    ) -> Result<(TlsStream, TlsFacts), String> {
        let mut rest = &unwritten[..];
        while !rest.is_empty() {
            rest =
                &rest[poll_fn(|cx| Pin::new(&mut socket).poll_write(cx, rest)).await.map_err(explain)?..];
        }
        let (is_direct, (stream, facts)) = match start {
            TlsStart::Accept { is_direct, peeked } => {
                let acceptor = self.loaded().acceptor.clone().ok_or("client_tls_sslmode is disable")?;
                (is_direct, accept(&acceptor, socket, peeked).await.map_err(explain)?)
            }
            TlsStart::Connect { host, is_direct } => {
                let connector = self.loaded().connector.clone().ok_or("server_tls_sslmode is disable")?;
                let name = self.server_name(&host)?;
                (is_direct, connect(connector, socket, name).await.map_err(explain)?)
            }
        };
        // Nothing else says that the peer speaks PostgreSQL's protocol.
        if is_direct && stream.state().alpn_protocol() != Some(ALPN) {
            return Err("direct TLS needs the ALPN protocol postgresql".to_owned());
        }
        Ok((stream, facts))
    }

    fn server_name(&self, host: &str) -> Result<ServerName<'static>, String> {
        let without_zone = host.split_once('%').map_or(host, |(address, _)| address);
        match ServerName::try_from(without_zone) {
            Ok(name) => Ok(name.to_owned()),
            Err(_) if self.loaded().legs.servers.as_ref().is_some_and(|leg| leg.checks_host) => {
                Err(format!("no certificate can be for the host {host:?}"))
            }
            // An address is sent as no SNI at all.
            Err(_) => Ok(Ipv4Addr::UNSPECIFIED.into()),
        }
    }
}

async fn accept(
    acceptor: &Acceptor,
    socket: TcpStream,
    peeked: Vec<u8>,
) -> io::Result<(TlsStream, TlsFacts)> {
    let connection = UnbufferedServerConnection::new(acceptor.config.clone()).map_err(io::Error::other)?;
    let stream = TlsStream::handshake(socket, Session::new(Connection::Accepted(connection)), peeked).await?;
    let facts = TlsFacts {
        description: describe(stream.state()),
        channel_binding: acceptor.channel_binding.clone(),
        client: identify(acceptor, stream.state()),
    };
    Ok((stream, facts))
}

async fn connect(
    config: Arc<ClientConfig>,
    socket: TcpStream,
    name: ServerName<'static>,
) -> io::Result<(TlsStream, TlsFacts)> {
    let connection = UnbufferedClientConnection::new(config, name).map_err(io::Error::other)?;
    let session = Session::new(Connection::Connected(connection));
    let stream = TlsStream::handshake(socket, session, Vec::new()).await?;
    let certificate = stream.state().peer_certificates().and_then(<[_]>::first);
    let facts = TlsFacts {
        description: describe(stream.state()),
        channel_binding: certificate.and_then(|der| x509::end_point_hash(der)),
        client: Err("the peer is a server".to_owned()),
    };
    Ok((stream, facts))
}

/// The handshake has shown that the client holds the key of the first certificate.
fn identify(acceptor: &Acceptor, state: &CommonState) -> Result<CertificateNames, String> {
    let authorities = acceptor.authorities.as_ref().ok_or("client_tls_ca_file is not set")?;
    let (first, others) =
        state.peer_certificates().and_then(<[_]>::split_first).ok_or("the client sent no certificate")?;
    let certificate = Certificate::parse(first)?;
    authorities.verify(&certificate, others, Purpose::Client, UnixTime::now())?;
    certificate.names()
}

fn describe(state: &CommonState) -> String {
    let is_1_3 = state.protocol_version() == Some(ProtocolVersion::TLSv1_3);
    let suite = state.negotiated_cipher_suite().map_or("", ciphers::name);
    format!("TLSv1.{}/{suite}", if is_1_3 { 3 } else { 2 })
}

/// rustls would print our own reasons in their debug form.
pub(crate) fn explain(error: io::Error) -> String {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::Other(reason))) => reason.to_string(),
        _ => error.to_string(),
    }
}
