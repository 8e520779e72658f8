use std::ops::Range;
use std::time::Duration;

/// How a model server behaves. Each delay is drawn from its range; an empty range means its start.
#[derive(Clone, Debug)]
pub struct Options {
    pub seed: u64,
    /// Backends count from the end of their login delay until they are gone. Cancels do not count.
    pub max_connections: usize,
    pub users: Vec<User>,
    pub databases: Vec<String>,
    pub encryption: Encryption,
    /// As from version 18 on.
    pub speaks_3_2: bool,
    /// Otherwise it refuses a newer protocol than its own, as old poolers do.
    pub negotiates: bool,
    /// From the startup packet to its first answer.
    pub login_delay: Range<Duration>,
    /// From a cancel packet to its signal.
    pub cancel_delay: Range<Duration>,
    /// From a backend's last act to the release of its slot and socket.
    pub exit_delay: Range<Duration>,
    /// How long any statement runs before it has an effect, and so how long a cancel can hit it.
    pub running_time: Range<Duration>,
}

/// No delays, and a trusted user `postgres` with a database of that name.
impl Default for Options {
    fn default() -> Self {
        Self {
            seed: 0,
            max_connections: 100,
            users: vec![User::new("postgres", Auth::Trust)],
            databases: vec!["postgres".to_owned()],
            encryption: Encryption::Declined,
            speaks_3_2: false,
            negotiates: true,
            login_delay: Range::default(),
            cancel_delay: Range::default(),
            exit_delay: Range::default(),
            running_time: Range::default(),
        }
    }
}

/// The handshake is left to whoever drives the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encryption {
    Declined,
    Offered,
    /// As with `hostssl` lines alone.
    Required,
}

/// What [`AUTH_QUERY`](super::AUTH_QUERY) says of a user.
#[derive(Clone, Debug)]
pub enum Password {
    /// There is no row.
    Hidden,
    Null,
    Stored(String),
}

#[derive(Clone, Debug)]
pub struct User {
    pub name: String,
    pub auth: Auth,
    pub password: Password,
}

impl User {
    pub fn new(name: &str, auth: Auth) -> Self {
        Self { name: name.to_owned(), auth, password: Password::Hidden }
    }
}

/// The method that a user must log in by, with the password.
#[derive(Clone, Debug)]
pub enum Auth {
    Trust,
    Plain(String),
    Md5(String),
    Scram(String),
}
