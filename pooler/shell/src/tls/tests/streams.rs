//! Both ends are ours, on loopback.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use pgshoal_core::{TlsFacts, TlsStart};
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider};
use rustls::crypto::{CipherSuiteCommon, CryptoProvider};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, SupportedCipherSuite, Tls13CipherSuite};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::os::Stream;
use crate::platform::Transport;
use crate::tls::verifier::CheckServer;
use crate::tls::{ALPN, ServerFiles, Tls};

const VERSIONS: [&str; 2] = ["tlsv1.2", "tlsv1.3"];

type End = Result<(Stream, TlsFacts), String>;

fn load(config: &Config) -> Tls {
    Tls::load(config).unwrap().0
}

async fn sockets() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let connected = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    (listener.accept().await.unwrap().0, connected)
}

/// The accepting end, and the connecting one.
async fn shake(tls: &Tls, host: &str) -> (End, End) {
    let (accepted, connected) = sockets().await;
    tokio::join!(
        Stream::Tcp(accepted).secure(
            tls.clone(),
            Vec::new(),
            TlsStart::Accept { is_direct: true, peeked: Vec::new() }
        ),
        Stream::Tcp(connected).secure(
            tls.clone(),
            Vec::new(),
            TlsStart::Connect { host: host.into(), is_direct: true }
        ),
    )
}

pub(super) async fn pair(version: &str) -> (Stream, Stream) {
    let issued = Issued::authority("db");
    let tls = load(&Config { client_tls_protocols: version.into(), ..serving(&issued) });
    let (accepted, connected) = shake(&tls, "db").await;
    (accepted.unwrap().0, connected.unwrap().0)
}

pub(super) async fn read(stream: &mut Stream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; 64 * 1024];
    let mut buffer = ReadBuf::new(&mut bytes);
    poll_fn(|cx| Pin::new(&mut *stream).poll_read(cx, &mut buffer)).await?;
    Ok(buffer.filled().to_vec())
}

pub(super) async fn read_to_end(stream: &mut Stream) -> Vec<u8> {
    let mut all = Vec::new();
    loop {
        match read(stream).await.unwrap() {
            bytes if bytes.is_empty() => return all,
            bytes => all.extend(bytes),
        }
    }
}

pub(super) async fn write(stream: &mut Stream, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        bytes = &bytes[poll_fn(|cx| Pin::new(&mut *stream).poll_write(cx, bytes)).await.unwrap()..];
    }
}

pub(super) async fn finish(stream: &mut Stream) {
    poll_fn(|cx| Pin::new(&mut *stream).poll_shutdown(cx)).await.unwrap();
}

fn moved(stream: Stream) -> Stream {
    Stream::attach(stream.detach().unwrap()).unwrap()
}

#[tokio::test]
async fn a_blocked_stream_shows_it_and_moves_with_its_half_records() {
    let bytes: Vec<u8> = (0..16_000_000_u32).map(|index| (index % 251) as u8).collect();
    for version in VERSIONS {
        let (mut reader, mut writer) = pair(version).await;
        SockRef::from(&writer).set_send_buffer_size(100_000).unwrap();
        let mut rest = &bytes[..];
        while let Poll::Ready(taken) =
            poll_fn(|cx| Poll::Ready(Pin::new(&mut writer).poll_write(cx, rest))).await
        {
            rest = &rest[taken.unwrap()..];
            assert!(!rest.is_empty(), "it never blocked");
        }
        // What was taken arrives with no further call on the writer.
        let mut arrived = Vec::new();
        while arrived.len() < bytes.len() - rest.len() {
            arrived.extend(read(&mut reader).await.unwrap());
            reader = moved(reader);
        }
        let mut writer = moved(writer);
        let writing = async {
            write(&mut writer, rest).await;
            finish(&mut writer).await;
        };
        arrived.extend(tokio::join!(read_to_end(&mut reader), writing).0);
        assert!(arrived == bytes);
    }
}

#[tokio::test]
async fn each_way_of_ending_works_as_on_a_bare_socket() {
    for version in VERSIONS {
        let (mut server, mut client) = pair(version).await;
        assert!(!server.has_hung_up());
        write(&mut client, b"question").await;
        finish(&mut client).await;
        assert_eq!(read_to_end(&mut server).await, b"question");
        pgshoal_tests::wait_until("the hang-up shows", || server.has_hung_up());
        write(&mut server, b"answer, ").await;
        server.part_with(b"and last words");
        assert_eq!(read_to_end(&mut client).await, b"answer, and last words");

        let (mut server, client) = pair(version).await;
        SockRef::from(&client).shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(read_to_end(&mut server).await, b"", "an end with no close_notify");

        let (mut server, client) = pair(version).await;
        client.reset();
        assert_eq!(read(&mut server).await.unwrap_err().kind(), io::ErrorKind::ConnectionReset);

        let (mut server, mut client) = pair(version).await;
        finish(&mut server).await;
        write(&mut client, b"true").await;
        SockRef::from(&client).send(&[&[23, 3, 3, 0, 32][..], &[0; 32]].concat()).unwrap();
        assert_eq!(read(&mut server).await.unwrap(), b"true");
        assert_eq!(read(&mut server).await.unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}

#[tokio::test]
async fn a_connection_outlives_its_first_keys() {
    let tls13 = cipher_suite::TLS13_AES_128_GCM_SHA256.tls13().unwrap();
    let common = CipherSuiteCommon { confidentiality_limit: 7, ..tls13.common };
    let brief = SupportedCipherSuite::Tls13(Box::leak(Box::new(Tls13CipherSuite { common, ..*tls13 })));
    let provider = CryptoProvider { cipher_suites: vec![brief], ..default_provider() };
    let mut config = (ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions())
    .unwrap()
    .dangerous()
    .with_custom_certificate_verifier(Arc::new(CheckServer { authorities: None, checks_host: false }))
    .with_no_client_auth();
    config.alpn_protocols = vec![ALPN.to_vec()];
    let tls = load(&serving(&Issued::authority("db")));
    tls.loaded().connector = Some(Arc::new(config));
    let (server, client) = shake(&tls, "db").await;
    let (mut server, mut client) = (server.unwrap().0, client.unwrap().0);
    for length in [1, 64 * 1024, 20_000].repeat(40) {
        write(&mut client, &vec![7; length]).await;
        let mut arrived = Vec::new();
        while arrived.len() < length {
            arrived.extend(read(&mut server).await.unwrap());
        }
        write(&mut server, b"ok").await;
        assert_eq!(read(&mut client).await.unwrap(), b"ok");
    }

    let (server, _client) = pair("tlsv1.2").await;
    let Stream::Tls(server) = server else { unreachable!() };
    let Some(SupportedCipherSuite::Tls12(suite)) = server.state().negotiated_cipher_suite() else {
        unreachable!()
    };
    assert_eq!(suite.common.confidentiality_limit, 1 << 40);
}

fn mutual(root: &Issued, server: &Issued, client: &Issued, version: &str) -> Config {
    Config {
        client_tls_protocols: version.into(),
        client_tls_ca_file: text(root.cert_file()),
        server_tls_sslmode: SslMode::VerifyFull,
        server_tls_ca_file: text(root.cert_file()),
        server_tls_cert_file: text(client.cert_file()),
        server_tls_key_file: text(client.key_file()),
        ..serving(server)
    }
}

#[tokio::test]
async fn each_end_learns_who_the_other_is() {
    let root = Issued::authority("root");
    let stranger = Issued::authority("other").issue_for_user("alice");
    for key in [RSA, ED25519, "-algorithm EC -pkeyopt ec_paramgen_curve:P-384"] {
        let both = Issued::builder("/O=Shop/CN=db").key(key).issued_by(&root);
        for version in VERSIONS {
            let tls = load(&mutual(&root, &both, &both, version));
            let (accepted, connected) = shake(&tls, "db").await;
            let (accepted, connected) = (accepted.unwrap().1, connected.unwrap().1);
            assert_eq!(accepted.client.unwrap().subject, "CN=db,O=Shop");
            assert!(accepted.description.to_lowercase().starts_with(version));
            assert_eq!(accepted.channel_binding.unwrap(), connected.channel_binding.unwrap());

            let (accepted, connected) = shake(&tls, "10.0.0.1").await;
            assert_fault(accepted, "alert");
            assert_fault(connected, "is for [\"db\"], not for the host \"10.0.0.1\"");
            let (accepted, _) = shake(&load(&mutual(&root, &both, &stranger, version)), "db").await;
            assert_fault(accepted.unwrap().1.client, "not in the CA file");
        }
    }
}

#[tokio::test]
async fn a_certificate_is_worth_nothing_without_its_key() {
    let root = Issued::authority("root");
    let issued = root.issue_for_user("db");
    let other_key = rustls::pki_types::PrivateKeyDer::from_pem_file(root.key_file()).unwrap();
    let other_key = rustls::crypto::aws_lc_rs::sign::any_supported_type(&other_key).unwrap();
    let copied = Arc::new(SingleCertAndKey::from(CertifiedKey::new(vec![der(&issued)], other_key)));
    for version in VERSIONS {
        let tls = load(&mutual(&root, &issued, &issued, version));
        Arc::make_mut(tls.loaded().connector.as_mut().unwrap()).client_auth_cert_resolver = copied.clone();
        assert_fault(shake(&tls, "db").await.0, "BadSignature");

        // Channel binding rests on this, even where the server is not verified.
        let tls = load(&Config { client_tls_protocols: version.into(), ..serving(&issued) });
        let mut acceptor = Arc::into_inner(tls.loaded().acceptor.take().unwrap()).unwrap();
        Arc::make_mut(&mut acceptor.config).cert_resolver = copied.clone();
        tls.loaded().acceptor = Some(Arc::new(acceptor));
        assert_fault(shake(&tls, "db").await.1, "BadSignature");
    }
}

#[tokio::test]
async fn a_reload_takes_all_files_or_none() {
    let root = Issued::authority("root");
    let (old, new, client) =
        (root.issue_for_user("old"), root.issue_for_user("new"), root.issue_for_user("app"));
    let tls = load(&mutual(&root, &old, &client, "secure"));
    assert_eq!(tls.files().len(), 5);
    std::fs::copy(new.cert_file(), old.cert_file()).unwrap();
    assert_fault(tls.reload(), "not the key");
    std::fs::copy(new.key_file(), old.key_file()).unwrap();
    let client_key = client.key_pem();
    std::fs::write(client.key_file(), "").unwrap();
    assert_fault(tls.reload(), "server_tls_key_file");
    assert!(shake(&tls, "old").await.1.is_ok());
    std::fs::write(client.key_file(), client_key).unwrap();
    assert_eq!(tls.clone().reload(), Ok(ServerFiles::Same));
    assert!(shake(&tls, "new").await.1.is_ok());
    std::fs::copy(new.cert_file(), client.cert_file()).unwrap();
    std::fs::copy(new.key_file(), client.key_file()).unwrap();
    assert_eq!(tls.reload(), Ok(ServerFiles::Changed));
}
