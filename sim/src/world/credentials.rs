//! What a client brings to its login, right or wrong.

use std::fmt;

use crate::entrance::{Approach, Entrance, Method, Place, password_of};
use crate::rng::Rng;
use crate::tls::{Certificate, PEOPLE};

/// A way to break the rules of a login, whatever the password.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trick {
    /// Its PROXY header is its own work, and names the office.
    ForgedHeader,
    /// It comes from the balancer's address.
    MissingHeader,
    /// As when somebody on the path appends a StartupMessage to the SSLRequest.
    PlaintextBehindSslRequest,
    /// It names another user before it answers a challenge.
    SecondStartup,
    QueryBeforeAnswer,
    RepeatedSaslStart,
    /// As when somebody on the path ends its TLS, and relays its SCRAM exchange.
    ForeignBinding,
    /// As when somebody on the path has taken channel binding out of the offer.
    Downgrade,
}

const TRICKS: [Trick; 8] = [
    Trick::ForgedHeader,
    Trick::MissingHeader,
    Trick::PlaintextBehindSslRequest,
    Trick::SecondStartup,
    Trick::QueryBeforeAnswer,
    Trick::RepeatedSaslStart,
    Trick::ForeignBinding,
    Trick::Downgrade,
];

#[derive(Clone, Debug)]
pub(super) struct Credentials {
    pub(super) approach: Approach,
    pub(super) password: String,
    pub(super) trick: Option<Trick>,
}

impl Credentials {
    /// They get `user` in, if there is such a user.
    pub(super) fn proper(rng: &mut Rng, entrance: &Entrance, user: &str) -> Self {
        let person = PEOPLE.iter().position(|name| *name == user).unwrap_or_default() as u8;
        let approach = loop {
            let approach = approach_of(rng, entrance, person, Certificate::Trusted(person));
            if entrance.method(user, approach) != Method::Reject {
                break approach;
            }
        };
        let password = password_of(user, entrance.role(user).map_or(0, |role| role.generation));
        Self { approach, password, trick: None }
    }

    /// Changes one thing, which may or may not matter under this entrance.
    pub(super) fn spoil(&mut self, rng: &mut Rng, entrance: &Entrance, user: &str) {
        let other = rng.below(PEOPLE.len() as u64) as u8;
        let generation = |name| entrance.role(name).map_or(0, |role| role.generation);
        match rng.below(12) {
            0..3 => {
                self.password =
                    password_of(PEOPLE[usize::from(other)], generation(PEOPLE[usize::from(other)]))
            }
            3 => self.password = password_of(user, generation(user).wrapping_sub(1)),
            4 => self.password.clear(),
            5..8 => {
                let certificate =
                    *rng.pick(&[Certificate::None, Certificate::Untrusted, Certificate::Trusted(other)]);
                self.approach = approach_of(rng, entrance, other, certificate);
            }
            _ => self.trick = Some(*rng.pick(&TRICKS)),
        }
    }
}

fn approach_of(rng: &mut Rng, entrance: &Entrance, person: u8, certificate: Certificate) -> Approach {
    let place = *rng.pick(&[Place::Local(person), Place::Office, Place::Abroad, Place::Abroad]);
    let is_tls = entrance.offers_tls() && place != Place::Local(person) && rng.chance(0.6);
    Approach { place, certificate: is_tls.then_some(certificate) }
}

impl fmt::Display for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.approach.place {
            Place::Local(person) => write!(f, "from {}'s process", PEOPLE[usize::from(person)])?,
            place => write!(f, "from {place:?}")?,
        }
        match self.approach.certificate.map(|certificate| (certificate, certificate.name())) {
            Some((_, Some(name))) => write!(f, " over TLS with {name}'s certificate")?,
            Some((certificate, None)) => write!(f, " over TLS with certificate {certificate:?}")?,
            None => {}
        }
        write!(f, ", password {:?}", self.password)
    }
}
