//! The client's side of startup and authentication.

use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};

use crate::{Address, Client, Diagnostic, Reply, request};

/// Who logs in, and with what.
#[derive(Clone, Debug)]
pub struct Login {
    user: String,
    password: String,
    version: u32,
    parameters: Vec<(String, String)>,
}

impl Login {
    pub fn new(user: &str, database: &str) -> Self {
        let login = Self {
            user: user.to_owned(),
            password: String::new(),
            version: request::PROTOCOL_3_0,
            parameters: Vec::new(),
        };
        login.parameter("user", user).parameter("database", database)
    }

    pub fn password(self, password: &str) -> Self {
        Self { password: password.to_owned(), ..self }
    }

    pub fn version(self, major: u16, minor: u16) -> Self {
        Self { version: (u32::from(major) << 16) | u32::from(minor), ..self }
    }

    pub fn parameter(mut self, name: &str, value: &str) -> Self {
        self.parameters.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn startup_packet(&self) -> Vec<u8> {
        request::startup(self.version, &self.parameters)
    }

    #[track_caller]
    pub fn connect(&self, address: &Address) -> Client {
        self.try_connect(address).expect("log in")
    }

    /// The error is the server's refusal. A connection that fails without one is a panic.
    #[track_caller]
    pub fn try_connect(&self, address: &Address) -> Result<Client, Diagnostic> {
        let (client, reply) = self.attempt(address);
        match reply.error() {
            Some(error) => Err(error),
            None if reply.status().is_some() => Ok(client),
            None => panic!("closed during login after {reply:?}"),
        }
    }

    /// Connects and returns all that the server said, whatever came of it.
    #[track_caller]
    pub fn attempt(&self, address: &Address) -> (Client, Reply) {
        let mut client = Client::open(address);
        client.send(&self.startup_packet());
        let reply = self.authenticate(&mut client);
        (client, reply)
    }

    /// After the startup packet: answers each authentication request until ReadyForQuery or the close.
    #[track_caller]
    pub fn authenticate(&self, client: &mut Client) -> Reply {
        let mut scram = ScramSha256::new(self.password.as_bytes(), ChannelBinding::unsupported());
        let mut reply = Reply::default();
        while let Some(message) = client.read() {
            let tag = message.tag;
            if tag == b'R' {
                client.send(&self.answer(&message.body, &mut scram));
            }
            reply.0.push(message);
            if tag == b'Z' {
                break;
            }
        }
        reply
    }

    fn answer(&self, body: &[u8], scram: &mut ScramSha256) -> Vec<u8> {
        let (method, data) = body.split_first_chunk().expect("an authentication method");
        match u32::from_be_bytes(*method) {
            0 => Vec::new(),
            3 => request::password(&self.password),
            5 => {
                let salt = data.try_into().expect("a salt of 4 bytes");
                request::password(&md5_hash(self.user.as_bytes(), self.password.as_bytes(), salt))
            }
            10 => request::sasl_initial_response(SCRAM_SHA_256, scram.message()),
            11 => {
                scram.update(data).expect("a valid SCRAM challenge");
                request::message(b'p', scram.message())
            }
            12 => {
                scram.finish(data).expect("a valid SCRAM server signature");
                Vec::new()
            }
            other => panic!("unknown authentication method {other}"),
        }
    }
}
