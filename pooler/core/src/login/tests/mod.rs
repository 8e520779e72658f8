//! The harness: each machine with its buffers, and the messages of its peer.

mod binding;
mod console;
mod methods;
mod packets;
mod properties;
mod scram_exchange;
mod servers;
mod waiting;

use std::fmt::Debug;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use postgres_protocol::authentication::{md5_hash, sasl};

use super::scram::{Binding, ScramKeys};
use super::*;
use crate::config::{
    AuthType, ChannelBinding, Config, Database, LdapOptions, PasswordSource, ProtocolVersion, Replication,
    Route, Secret, Users,
};
use crate::entropy::Entropy;
use crate::wire::{Message, encode};

const USER: &str = "alice";
const PASSWORD: &str = "pencil";
const READY: &[u8] = b"Z\0\0\0\x05I";

type Step<T> = Result<Option<T>, ErrorResponse>;

const PEER: Peer = Peer::Tcp(SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 5000));

/// A machine with no LDAP, PAM or users.
struct Bare;

impl Outside for Bare {
    fn resolve(&self, _: &str) -> Result<Vec<IpAddr>, String> {
        Err("there is no DNS".into())
    }

    fn check_ldap(&self, _: &LdapOptions, _: &str, _: &[u8]) -> Result<bool, String> {
        Err("none".into())
    }
    fn check_pam(&self, _: &str, _: &str, _: &[u8], _: Option<IpAddr>) -> Result<bool, String> {
        Err("none".into())
    }
    fn user_name(&self, _: u32) -> Result<String, String> {
        Err("none".into())
    }
    fn fetch_password(&self, _: &PasswordSource) -> Result<String, String> {
        Err("none".into())
    }
}

/// A `ClientLogin`, driven as a worker drives it.
struct Door {
    auth: Arc<Authenticator>,
    login: ClientLogin,
    entropy: Entropy,
    unread: Vec<u8>,
    out: Vec<u8>,
}

impl Door {
    fn new(auth_type: AuthType, secret: Option<Secret>) -> Self {
        let users = secret.map(|secret| (USER.to_owned(), secret)).into_iter().collect();
        Self::sharing(&authenticator(auth_type, &users, 0), 1)
    }

    fn sharing(auth: &Arc<Authenticator>, seed: u8) -> Self {
        let entropy = Entropy::from_seed([seed; 32]);
        Self { auth: auth.clone(), login: ClientLogin::new(PEER, auth), entropy, unread: vec![], out: vec![] }
    }

    fn of(config: Config) -> Self {
        Self::sharing(&Arc::new(Authenticator::new(Arc::new(config), &mut Entropy::from_seed([0; 32]))), 1)
    }

    /// Goes through an SSLRequest and a handshake.
    fn secure(&mut self, binding: Option<&[u8]>) {
        let mut request = vec![];
        encode_ssl_request(&mut request);
        self.feed(&request).unwrap();
        assert_eq!(std::mem::take(&mut self.out), b"S");
        self.login.handle_tls(tls_facts(binding));
    }

    fn feed(&mut self, bytes: &[u8]) -> Step<ClientOutcome> {
        self.unread.extend(bytes);
        let progress = self.login.handle_bytes(&self.unread, &self.auth, &mut self.entropy, &mut self.out)?;
        self.unread.drain(..progress.consumed);
        match progress.outcome {
            Some(ClientOutcome::Run(task)) => {
                self.login.handle_answer(task.run(&Bare), &self.auth, &mut self.entropy, &mut self.out)
            }
            outcome => Ok(outcome),
        }
    }

    /// Takes the one Authentication message that was written.
    fn request(&mut self) -> (u32, Vec<u8>) {
        let body = take_message(&mut self.out, b'R');
        (u32::from_be_bytes(body[..4].try_into().unwrap()), body[4..].to_vec())
    }

    /// Logs in with an independent client. Also returns what that client was asked, and what it sent.
    fn log_in(&mut self, user: &str, password: &[u8]) -> Attempt {
        let mut scram = sasl::ScramSha256::new(password, sasl::ChannelBinding::unsupported());
        let (mut requests, mut sent) = (vec![], vec![startup(&[("user", user)])]);
        let result = loop {
            if let Some(result) = self.feed(sent.last().unwrap()).transpose() {
                break result.map(identity);
            }
            let (code, data) = self.request();
            requests.push(code);
            sent.push(match code {
                3 => password_message(password),
                5 => {
                    password_message(md5_hash(user.as_bytes(), password, data.try_into().unwrap()).as_bytes())
                }
                10 => sasl_initial("SCRAM-SHA-256", scram.message()),
                _ => scram.update(&data).map(|()| message(b'p', scram.message())).unwrap(),
            });
        };
        if result.is_ok() && requests.contains(&10) {
            let (code, signature) = self.request();
            assert_eq!(code, 12);
            scram.finish(&signature).unwrap();
        }
        assert_eq!(self.out, b"", "AuthenticationOk is the caller's, and a refusal carries no signature");
        Attempt { result, requests, sent }
    }
}

struct Attempt {
    result: Result<Identity, ErrorResponse>,
    requests: Vec<u32>,
    sent: Vec<Vec<u8>>,
}

/// A `ServerLogin`, driven as a worker drives it.
struct Visitor {
    login: ServerLogin,
    entropy: Entropy,
    unread: Vec<u8>,
    out: Vec<u8>,
}

impl Visitor {
    fn new(secret: Option<Secret>, keys: Option<ScramKeys>) -> Self {
        let mut out = vec![];
        let credentials = Credentials::choose(
            USER,
            None,
            secret.as_ref(),
            &Learned { scram_keys: keys, ..Learned::default() },
        );
        let login = ServerLogin::start(
            &route(),
            ProtocolVersion::V3_2,
            credentials,
            (None, ChannelBinding::Prefer),
            &mut out,
        );
        Self { login, entropy: Entropy::from_seed([2; 32]), unread: vec![], out }
    }

    /// It has the password, and TLS if there is a `binding`.
    fn on(route: &Route, binding: Option<&[u8]>, mode: ChannelBinding) -> Self {
        let (mut out, tls) = (vec![], binding.map(|binding| tls_facts(Some(binding))));
        let credentials = Credentials::choose(USER, None, Some(&plain(PASSWORD)), &Learned::default());
        let login =
            ServerLogin::start(route, ProtocolVersion::V3_2, credentials, (tls.as_ref(), mode), &mut out);
        Self { login, out, ..Self::new(None, None) }
    }

    fn feed(&mut self, bytes: &[u8]) -> Step<ServerWelcome> {
        self.unread.extend(bytes);
        let progress = self.login.handle_bytes(&self.unread, &mut self.entropy, &mut self.out)?;
        self.unread.drain(..progress.consumed);
        match progress.outcome {
            Some(ServerOutcome::Run(task)) => {
                let Answer::Keys(keys) = task.run(&Bare) else { panic!("expected keys") };
                self.login.handle_keys(&keys, &mut self.out);
                self.feed(&[])
            }
            Some(ServerOutcome::Welcome(welcome)) => Ok(Some(welcome)),
            None => Ok(None),
        }
    }
}

/// The messages of a successful login, in each direction.
#[derive(Default, Debug)]
struct Dialogue {
    to_door: Vec<Vec<u8>>,
    to_visitor: Vec<Vec<u8>>,
}

/// Joins our two machines. The door's refusal reaches the visitor as a server's error would.
fn converse(mut visitor: Visitor, mut door: Door) -> Result<Dialogue, ErrorResponse> {
    let mut dialogue = Dialogue::default();
    loop {
        let sent = std::mem::take(&mut visitor.out);
        assert!(!sent.is_empty(), "both sides are waiting");
        let step = door.feed(&sent);
        dialogue.to_door.push(sent);
        let mut replies = vec![std::mem::take(&mut door.out)];
        match step {
            Ok(None) => {}
            Ok(Some(_)) => replies.extend([auth_request(0, b""), READY.to_vec()]),
            Err(error) => error.encode_fatal(&mut replies[0]),
        }
        for reply in replies.into_iter().filter(|reply| !reply.is_empty()) {
            let welcome = visitor.feed(&reply)?;
            dialogue.to_visitor.push(reply);
            if welcome.is_some() {
                return Ok(dialogue);
            }
        }
    }
}

/// For each method with a challenge, a secret of the door that leads to it.
fn challenging_methods() -> [(AuthType, Secret); 3] {
    [
        (AuthType::Plain, plain(PASSWORD)),
        (AuthType::Md5, md5_of(PASSWORD)),
        (AuthType::ScramSha256, verifier_of(PASSWORD)),
    ]
}

/// Both machines are seeded, so fresh ones accept a replay of this.
fn recorded(auth_type: AuthType, secret: &Secret) -> Dialogue {
    converse(Visitor::new(Some(plain(PASSWORD)), None), Door::new(auth_type, Some(secret.clone()))).unwrap()
}

fn route() -> Route {
    let databases = [("shop".into(), Database::default())].into();
    Config { databases, ..Config::default() }.route("shop", USER).unwrap()
}

fn authenticator(auth_type: AuthType, users: &Users, seed: u8) -> Arc<Authenticator> {
    let config = Config { auth_type, users: users.clone(), ..Config::default() };
    Arc::new(Authenticator::new(Arc::new(config), &mut Entropy::from_seed([seed; 32])))
}

fn tls_facts(binding: Option<&[u8]>) -> TlsFacts {
    TlsFacts {
        description: "TLS".into(),
        channel_binding: binding.map(Vec::from),
        client: Err("none".into()),
    }
}

fn plain(password: &str) -> Secret {
    Secret::Plain(password.to_owned())
}

fn md5_of(password: &str) -> Secret {
    let secret = postgres_protocol::password::md5(password.as_bytes(), USER);
    Secret::Md5(secret.as_bytes()[3..].try_into().unwrap())
}

fn verifier_of(password: &str) -> Secret {
    verifier_with(password, b"a stored salt", 2)
}

fn verifier_with(password: &str, salt: &[u8], iterations: u32) -> Secret {
    Secret::Scram(KeySet::derive(password.as_bytes(), salt, iterations).verifier)
}

fn packet(code: u32, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 8).to_be_bytes(), &code.to_be_bytes(), body].concat()
}

fn startup(fields: &[(&str, &str)]) -> Vec<u8> {
    let body: String = fields.iter().map(|(name, value)| format!("{name}\0{value}\0")).collect();
    packet(196_608, format!("{body}\0").as_bytes())
}

fn message(tag: u8, body: &[u8]) -> Vec<u8> {
    let mut out = vec![];
    encode::message(&mut out, tag, |out| out.extend(body));
    out
}

fn password_message(password: &[u8]) -> Vec<u8> {
    message(b'p', &[password, b"\0"].concat())
}

fn sasl_initial(mechanism: &str, data: &[u8]) -> Vec<u8> {
    message(b'p', &[mechanism.as_bytes(), b"\0", &(data.len() as u32).to_be_bytes(), data].concat())
}

fn auth_request(code: u32, data: &[u8]) -> Vec<u8> {
    message(b'R', &[&code.to_be_bytes(), data].concat())
}

fn take_message(out: &mut Vec<u8>, tag: u8) -> Vec<u8> {
    let bytes = std::mem::take(out);
    let message = Message::parse(&bytes, u32::MAX).unwrap().unwrap();
    assert_eq!((message.tag, message.wire_len()), (tag, bytes.len()));
    message.body.to_vec()
}

fn identity(outcome: ClientOutcome) -> Identity {
    match outcome {
        ClientOutcome::Authenticated(identity) => identity,
        _ => panic!("expected a login"),
    }
}

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T, ErrorResponse>, code: &str, words: &str) {
    let error = result.unwrap_err();
    assert!(error.has_code(code) && error.to_string().contains(words), "expected {words} ({code}): {error}");
}
