//! A connection from its first byte until it is a backend or a cancel.

use std::time::Duration;

use super::backend::{Backend, Role};
use super::cluster::Health;
use super::error::{Error, Result, decode};
use super::session::{Context, Step};
use super::{Auth, Encryption, Event, Settings, settings};
use crate::scram::{self, BOUND_HEADER, BOUND_MECHANISM, MECHANISM};
use crate::tls::DATABASE_BINDING;
use crate::wire::{self, Reader, Splitter};

const MAX_STARTUP_BYTES: usize = 10_004;
const MAX_PASSWORD_BYTES: usize = 65_535;

#[derive(Default)]
pub(super) struct Login {
    state: State,
    user: String,
    database: String,
    settings: Vec<(String, String)>,
    has_long_key: bool,
    role: Role,
    pub(super) is_encrypted: bool,
}

#[derive(Default)]
enum State {
    #[default]
    AwaitingStartup,
    Delayed {
        until: Duration,
    },
    AwaitingAnswer(Expected),
}

enum Expected {
    Password(String),
    ScramFirst { password: String },
    ScramFinal { proof: String, signature: String },
}

impl Login {
    pub(super) fn step(&mut self, inbox: &mut Splitter, context: &mut Context<'_>) -> Step {
        let result = match &self.state {
            State::AwaitingStartup => match inbox.next_packet_within(MAX_STARTUP_BYTES) {
                Ok(Some(packet)) => self.first_packet(packet, context),
                Ok(None) => Ok(context.await_input()),
                Err(_) => Ok(Step::Exit),
            },
            State::Delayed { until } if *until > context.world.now => Ok(Step::Sleep(*until)),
            State::Delayed { .. } => self.admit(context),
            State::AwaitingAnswer(_) => self.read_answer(inbox, context),
        };
        result.unwrap_or_else(|error| {
            context.outbox.fatal(&error);
            Step::Exit
        })
    }

    fn first_packet(&mut self, packet: &[u8], context: &mut Context<'_>) -> Result<Step> {
        let mut reader = Reader(packet);
        match reader.u32() {
            None => return Ok(Step::Exit),
            Some(wire::CANCEL_CODE) => return Ok(Step::Cancel(reader.0.to_vec())),
            Some(wire::SSL_CODE | wire::GSS_CODE) => context.outbox.refuse_encryption(),
            Some(version) if version >> 16 == 3 => self.startup(version, reader.0, context)?,
            Some(_) => return Err(Error::new("0A000", "unsupported frontend protocol")),
        }
        Ok(Step::Continue)
    }

    fn startup(&mut self, version: u32, body: &[u8], context: &mut Context<'_>) -> Result<()> {
        let (mut extensions, mut replication) = (Vec::new(), "off");
        decode(body, |reader| {
            loop {
                match reader.string()? {
                    "" => return Some(()),
                    "user" => self.user = reader.string()?.to_owned(),
                    "database" => self.database = reader.string()?.to_owned(),
                    "replication" => replication = reader.string()?,
                    name if name.starts_with("_pq_.") => extensions.push(reader.string().map(|_| name)?),
                    name => self.settings.push((name.to_owned(), reader.string()?.to_owned())),
                }
            }
        })?;
        self.role = match (replication, settings::boolean(replication, "").as_deref()) {
            ("database", _) => Role::LogicalSender,
            (_, Some("on")) => Role::PhysicalSender,
            (_, Some(_)) => Role::Ordinary,
            (_, None) => return Err(Error::new("22023", "invalid value for parameter \"replication\"")),
        };
        let newest = if context.world.options.speaks_3_2 { wire::PROTOCOL_3_2 } else { wire::PROTOCOL_3_0 };
        if version > newest && !context.world.options.negotiates {
            return Err(Error::new("0A000", "unsupported frontend protocol"));
        }
        self.has_long_key = version.min(newest) == wire::PROTOCOL_3_2;
        if version > newest || !extensions.is_empty() {
            context.outbox.message(b'v', |body| {
                body.u32(version.min(newest)).u32(extensions.len() as u32);
                extensions.iter().fold(body, |body, name| body.string(name))
            });
        }
        if self.user.is_empty() {
            return Err(Error::new("28000", "no PostgreSQL user name specified in startup packet"));
        }
        if self.database.is_empty() {
            self.database = self.user.clone();
        }
        self.state = State::Delayed { until: context.world.after(|options| &options.login_delay) };
        Ok(())
    }

    fn admit(&mut self, context: &mut Context<'_>) -> Result<Step> {
        let world = &mut *context.world;
        if world.starting_up
            || world.cluster.host_of(context.session).is_some_and(|host| host.health == Health::Closed)
        {
            return Err(Error::new("57P03", "the database system is starting up"));
        }
        if world.slots.len() >= world.options.max_connections {
            return Err(Error::new("53300", "sorry, too many clients already"));
        }
        if world.options.encryption == Encryption::Required && !self.is_encrypted {
            return Err(Error::new("28000", "no pg_hba.conf entry for this host with no encryption"));
        }
        world.slots.insert(context.session);
        let expected =
            match world.options.users.iter().find(|user| user.name == self.user).map(|user| &user.auth) {
                None | Some(Auth::Trust) => return self.authenticated(context),
                Some(Auth::Plain(password)) => {
                    context.outbox.message(b'R', |body| body.u32(3));
                    Expected::Password(password.clone())
                }
                Some(Auth::Md5(password)) => {
                    let salt = (world.rng.u64() as u32).to_be_bytes();
                    context.outbox.message(b'R', |body| body.u32(5).bytes(&salt));
                    Expected::Password(wire::md5_answer(&self.user, password, &salt))
                }
                Some(Auth::Scram(password)) => {
                    let offer = &[BOUND_MECHANISM, MECHANISM, ""][usize::from(!self.is_encrypted)..];
                    context.outbox.message(b'R', |body| {
                        offer.iter().fold(body.u32(10), |body, name| body.string(name))
                    });
                    Expected::ScramFirst { password: password.clone() }
                }
            };
        context.outbox.flush();
        self.state = State::AwaitingAnswer(expected);
        Ok(Step::Continue)
    }

    fn read_answer(&mut self, inbox: &mut Splitter, context: &mut Context<'_>) -> Result<Step> {
        if inbox.pending().first().is_some_and(|kind| *kind != b'p') {
            return Err(Error::protocol("expected password response"));
        }
        let body = match inbox.next_message_within(MAX_PASSWORD_BYTES) {
            Ok(None) => return Ok(context.await_input()),
            Ok(Some(message)) => message.body,
            Err(_) => return Err(self.wrong_password()),
        };
        match &self.state {
            State::AwaitingAnswer(Expected::Password(expected))
                if decode(body, Reader::string)? == expected => {}
            State::AwaitingAnswer(Expected::ScramFirst { password }) => {
                let expected = self.challenge(password, body, context);
                self.state = State::AwaitingAnswer(
                    expected.ok_or_else(|| Error::protocol("malformed SCRAM message"))?,
                );
                return Ok(Step::Continue);
            }
            State::AwaitingAnswer(Expected::ScramFinal { proof, signature }) if body == proof.as_bytes() => {
                context.outbox.message(b'R', |body| body.u32(12).bytes(signature.as_bytes()));
            }
            _ => return Err(self.wrong_password()),
        }
        self.authenticated(context)
    }

    /// Answers a SASLInitialResponse.
    fn challenge(&self, password: &str, body: &[u8], context: &mut Context<'_>) -> Option<Expected> {
        let mut reader = Reader(body);
        let (mechanism, first) = (reader.string()?, reader.value()??);
        let (header, bare) = first.split_at(first.find(",,")? + 2);
        let channel = match (mechanism, header, self.is_encrypted) {
            (BOUND_MECHANISM, BOUND_HEADER, true) => DATABASE_BINDING,
            (MECHANISM, "n,,", _) | (MECHANISM, "y,,", false) => b"",
            _ => return None,
        };
        let challenge =
            scram::challenge(password, &format!("{}{}", bare.split_once(",r=")?.1, context.session.0));
        let (proof, signature) =
            scram::conclusion(password, &[header.as_bytes(), channel].concat(), bare, &challenge)?;
        context.outbox.message(b'R', |body| body.u32(11).bytes(challenge.as_bytes()));
        context.outbox.flush();
        Some(Expected::ScramFinal { proof, signature })
    }

    fn wrong_password(&self) -> Error {
        Error::new("28P01", format!("password authentication failed for user \"{}\"", self.user))
    }

    fn authenticated(&self, context: &mut Context<'_>) -> Result<Step> {
        context.outbox.message(b'R', |body| body.u32(0));
        let options = &context.world.options;
        if !options.users.iter().any(|user| user.name == self.user) {
            return Err(Error::new("28000", format!("role \"{}\" does not exist", self.user)));
        }
        if self.role != Role::PhysicalSender && !options.databases.contains(&self.database) {
            return Err(Error::new("3D000", format!("database \"{}\" does not exist", self.database)));
        }
        let mut settings = Settings::defaults(&self.user);
        if self.role == Role::PhysicalSender {
            settings = settings.without_database();
        }
        for (name, value) in &self.settings {
            settings = settings.assign(name, value)?;
        }
        let mut key = context.session.0.to_be_bytes().to_vec();
        key.extend((0..if self.has_long_key { 32 } else { 4 }).map(|_| context.world.rng.u64() as u8));
        let (user, database) = (self.user.as_str().into(), self.database.as_str().into());
        let backend = Backend::greet(user, database, self.role, key, settings.clone(), context);
        let (user, database) = (backend.user.clone(), backend.database.clone());
        let is_replication = self.role != Role::Ordinary;
        context.emit(Event::LoggedIn { session: context.session, user, database, is_replication, settings });
        Ok(Step::Serve(Box::new(backend)))
    }
}
