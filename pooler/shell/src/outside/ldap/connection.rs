//! A connection to one directory server.
//!
//! ldap3 would buffer and parse an answer of any size and depth. So it gets one end of a socket pair, and we
//! pass on a bounded number of bytes.

use std::future::pending;
use std::os::unix::net;

use ldap3::exop::Exop;
use ldap3::{Ldap, LdapConnAsync, LdapConnSettings, StdStream};
use pgshoal_core::config::LdapSecurity;
use rustls::pki_types::ServerName;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

use super::{Asked, expect_success, trust};

/// Far more than two names and a few referrals need, and too few to nest deeper than a thread's stack.
const ANSWER_BYTES_MAX: u64 = 8192;
const START_TLS: &str = "1.3.6.1.4.1.1466.20037";

pub(super) async fn ask(
    host: &str,
    port: u16,
    security: LdapSecurity,
    requests: impl AsyncFnOnce(&mut Ldap) -> Asked<bool>,
) -> Asked<bool> {
    let mut socket = TcpStream::connect((host, port)).await?;
    socket.set_nodelay(true)?;
    match security {
        LdapSecurity::None => return converse(socket, requests).await,
        // A conversation of its own, so that nothing that came in clear is taken for a later answer.
        LdapSecurity::StartTls => converse(&mut socket, start_tls).await?,
        LdapSecurity::Ldaps => {}
    }
    let connector = TlsConnector::from(trust::client_config()?);
    let secured = connector.connect(ServerName::try_from(host.to_owned())?, socket).await;
    converse(secured.map_err(|error| format!("TLS: {}", crate::tls::explain(error)))?, requests).await
}

async fn start_tls(ldap: &mut Ldap) -> Asked<()> {
    let answer = ldap.extended(Exop { name: Some(START_TLS.into()), val: None }).await?;
    Ok(expect_success("StartTLS", &answer.1)?)
}

async fn converse<T>(
    server: impl AsyncRead + AsyncWrite,
    requests: impl AsyncFnOnce(&mut Ldap) -> Asked<T>,
) -> Asked<T> {
    let (ours, theirs) = net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let settings = LdapConnSettings::new().set_std_stream(StdStream::Unix(theirs));
    let (driver, mut ldap) = LdapConnAsync::with_settings(settings, "ldapi:///").await?;
    let (mut from_library, mut to_library) = UnixStream::from_std(ours)?.into_split();
    let (from_server, mut to_server) = io::split(server);
    let mut from_server = from_server.take(ANSWER_BYTES_MAX);
    let mut ending = None;
    // However this ends, the library may still have a whole answer to read.
    let inward = async {
        ending = Some(io::copy(&mut from_server, &mut to_library).await);
        drop(to_library.shutdown().await);
        pending().await
    };
    // Each of these ends the next.
    let asking = async move { requests(&mut ldap).await };
    let outward =
        async { tokio::join!(asking, driver.drive(), io::copy(&mut from_library, &mut to_server)).0 };
    let result = tokio::select! {
        result = outward => result,
        never = inward => never,
    };
    result.map_err(|error| match ending {
        Some(_) if !error.is::<ldap3::LdapError>() => error,
        Some(Ok(ANSWER_BYTES_MAX)) => format!("its answers pass {ANSWER_BYTES_MAX} bytes").into(),
        Some(Ok(_)) => "it closed the connection".into(),
        Some(Err(cause)) => cause.into(),
        None => error,
    })
}
