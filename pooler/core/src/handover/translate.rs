//! Between records and the plain types that they stand for. Types with state of their own translate themselves.

use std::net::SocketAddr;

use super::records;
use crate::budget::Scope;
use crate::census::NearEnd;
use crate::config::{
    Address, Config, Database, FALLBACK_DATABASE, PoolMode, Purpose, Replication, Route, ScramVerifier,
    Secret, SessionState, TargetSessionAttrs, Variant,
};
use crate::login::{Answer, Appearance, MAX_SCRAM_ITERATIONS, Peer, Subject};
use crate::sql::{Effect, Hint, Pin, Step};
use crate::wire::ErrorResponse;

/// Translates both ways between enums that differ at most in the types of their fields.
macro_rules! mirror {
    ($own:ident, $record:ident: $($variant:ident $(($($field:ident),*))?),*) => {
        impl From<$own> for records::$record {
            fn from(own: $own) -> Self {
                match own { $($own::$variant $(($($field),*))? => Self::$variant $(($($field.into()),*))?,)* }
            }
        }

        impl From<records::$record> for $own {
            fn from(record: records::$record) -> Self {
                match record {
                    $(records::$record::$variant $(($($field),*))? => Self::$variant $(($($field.into()),*))?,)*
                }
            }
        }
    };
}

mirror!(PoolMode, PoolMode: Session, Transaction, Statement);
mirror!(SessionState, SessionState: Off, Observe, Follow, Strict);
mirror!(Pin, Pin: AdvisoryLock, Temporary, Cursor, Prepare, Load, Listen, Setting, FailedProbe);
mirror!(Scope, Limit: Database(name), User(name), Pool(name, user), Reserve(name, user), Server(name));
mirror!(Secret, Secret: Plain(password), Md5(hash), Scram(verifier));
mirror!(Subject, Subject: Lookup(sql), Proof(password));

impl From<ScramVerifier> for records::Verifier {
    fn from(ScramVerifier { iterations, salt, stored_key, server_key }: ScramVerifier) -> Self {
        Self { iterations, salt, stored_key, server_key }
    }
}

impl From<records::Verifier> for ScramVerifier {
    fn from(records::Verifier { iterations, salt, stored_key, server_key }: records::Verifier) -> Self {
        Self { iterations: iterations.max(1), salt, stored_key, server_key }
    }
}

impl From<Address> for records::Address {
    fn from(address: Address) -> Self {
        match address {
            Address::Tcp { host, port } => Self::Tcp(host, port),
            Address::Unix(path) => Self::Unix(path),
        }
    }
}

impl From<records::Address> for Address {
    fn from(address: records::Address) -> Self {
        match address {
            records::Address::Tcp(host, port) => Self::Tcp { host, port },
            records::Address::Unix(path) => Self::Unix(path),
        }
    }
}

impl From<Peer> for records::Peer {
    fn from(peer: Peer) -> Self {
        match peer {
            Peer::Tcp(address) => Self::Tcp(address.ip(), address.port()),
            Peer::Unix { uid } => Self::Unix { uid },
        }
    }
}

impl From<records::Peer> for Peer {
    fn from(peer: records::Peer) -> Self {
        match peer {
            records::Peer::Tcp(ip, port) => Self::Tcp(SocketAddr::new(ip, port)),
            records::Peer::Unix { uid } => Self::Unix { uid },
        }
    }
}

impl From<NearEnd> for records::NearEnd {
    fn from(near_end: NearEnd) -> Self {
        match near_end {
            NearEnd::Unknown => Self::Unknown,
            NearEnd::Tcp(address) => Self::Tcp(address.ip(), address.port()),
            NearEnd::Unix { peer_pid, port } => Self::Unix { peer_pid, port },
        }
    }
}

impl From<records::NearEnd> for NearEnd {
    fn from(near_end: records::NearEnd) -> Self {
        match near_end {
            records::NearEnd::Unknown => Self::Unknown,
            records::NearEnd::Tcp(ip, port) => Self::Tcp(SocketAddr::new(ip, port)),
            records::NearEnd::Unix { peer_pid, port } => Self::Unix { peer_pid, port },
        }
    }
}

impl Step {
    pub(crate) fn record(&self) -> records::Step {
        use records::Effect as Record;
        let effect = match self.effect.clone() {
            Effect::Reset { name, is_local } => Record::Reset { name: name.into(), is_local },
            Effect::Set(name) => Record::Set(name.into()),
            Effect::ResetAll => Record::ResetAll,
            Effect::DiscardAll => Record::DiscardAll,
            Effect::Deallocate(name) => Record::Deallocate(name.into()),
            Effect::DeallocateAll => Record::DeallocateAll,
            Effect::Hint(Hint::Setting(name)) => Record::Setting(name.into()),
            Effect::Hint(Hint::BoundSetting(number)) => Record::BoundSetting(number),
            Effect::Hint(Hint::Pin { pin, is_sure }) => Record::Pin { pin: pin.into(), is_sure },
            Effect::Hint(Hint::Unlock) => Record::Unlock,
            Effect::Hint(Hint::Listen(channel)) => Record::Listen(channel.into()),
            Effect::Hint(Hint::Unlisten(channel)) => Record::Unlisten(channel.map(Into::into)),
        };
        (self.ordinal, effect)
    }

    pub(crate) fn restore((ordinal, effect): records::Step) -> Self {
        use records::Effect as Record;
        let effect = match effect {
            Record::Reset { name, is_local } => Effect::Reset { name: name.into(), is_local },
            Record::Set(name) => Effect::Set(name.into()),
            Record::ResetAll => Effect::ResetAll,
            Record::DiscardAll => Effect::DiscardAll,
            Record::Deallocate(name) => Effect::Deallocate(name.into()),
            Record::DeallocateAll => Effect::DeallocateAll,
            Record::Setting(name) => Effect::Hint(Hint::Setting(name.into())),
            Record::BoundSetting(number) => Effect::Hint(Hint::BoundSetting(number)),
            Record::Pin { pin, is_sure } => Effect::Hint(Hint::Pin { pin: pin.into(), is_sure }),
            Record::Unlock => Effect::Hint(Hint::Unlock),
            Record::Listen(channel) => Effect::Hint(Hint::Listen(channel.into())),
            Record::Unlisten(channel) => Effect::Hint(Hint::Unlisten(channel.map(Into::into))),
        };
        Self { ordinal, effect }
    }
}

impl ErrorResponse {
    pub(crate) fn record(&self) -> records::Bytes {
        let mut message = Vec::new();
        self.encode_error(&mut message);
        message.split_off(crate::wire::HEADER_BYTES)
    }
}

impl Answer {
    /// For one that a server has given.
    pub(crate) fn record(self) -> records::Answer {
        match self {
            Self::Found { secret, usual, has_database } => {
                let usual = match usual {
                    Appearance::Hash => None,
                    Appearance::Verifier { iterations, salt_bytes } => {
                        Some((iterations, salt_bytes.try_into().unwrap_or(u16::MAX)))
                    }
                };
                records::Answer::Found { secret: secret.map(Into::into), usual, has_database }
            }
            Self::Verified(is_right) => records::Answer::Verified(is_right),
            Self::Refused(error) => records::Answer::Refused(error.record()),
            Self::Unavailable(cause) => records::Answer::Unavailable(cause),
            _ => unreachable!("no inquiry is answered so"),
        }
    }

    pub(crate) fn restore(record: records::Answer, subject: &Subject) -> Self {
        match (record, subject) {
            (records::Answer::Found { secret, usual, has_database }, Subject::Lookup(_)) => {
                let usual = usual.map_or(Appearance::Hash, |(iterations, salt_bytes)| Appearance::Verifier {
                    iterations: iterations.clamp(1, MAX_SCRAM_ITERATIONS),
                    salt_bytes: salt_bytes.into(),
                });
                Self::Found { secret: secret.map(Into::into), usual, has_database }
            }
            (records::Answer::Verified(is_right), Subject::Proof(_)) => Self::Verified(is_right),
            (records::Answer::Refused(body), _) => Self::Refused(ErrorResponse::parse(&body)),
            (records::Answer::Unavailable(cause), _) => Self::Unavailable(cause),
            _ => Self::Unavailable("the new process answered another question".into()),
        }
    }
}

impl Route {
    pub(crate) fn name_record(&self) -> records::PoolName {
        let purpose = match (self.variant.purpose, self.variant.replication) {
            (Purpose::Clients, None) => records::Purpose::Clients,
            (Purpose::Clients, Some(Replication::Physical)) => records::Purpose::PhysicalReplication,
            (Purpose::Clients, Some(Replication::Logical)) => records::Purpose::LogicalReplication,
            (Purpose::Lookups, _) => records::Purpose::Lookups,
            (Purpose::Proof, _) => records::Purpose::Proof,
            (Purpose::Hub, _) => records::Purpose::Hub,
            (Purpose::Monitor, _) => records::Purpose::Monitor,
        };
        records::PoolName {
            database: self.database.clone(),
            user: self.user.clone(),
            is_forced: self.is_forced,
            purpose,
            parameters: self.variant.parameters.clone(),
            target_session_attrs: self.variant.target.map(|target| target.name().into()),
        }
    }

    pub(crate) fn target_record(&self) -> records::Target {
        records::Target {
            addresses: self.addresses.iter().cloned().map(Into::into).collect(),
            dbname: self.dbname.clone(),
            startup_parameters: self.startup_parameters.clone(),
            connect_query: self.connect_query.clone(),
        }
    }
}

impl records::PoolName {
    pub(crate) fn is_for_clients(&self) -> bool {
        self.variant().purpose == Purpose::Clients
    }

    fn variant(&self) -> Variant {
        let (purpose, replication) = match self.purpose {
            records::Purpose::Clients => (Purpose::Clients, None),
            records::Purpose::PhysicalReplication => (Purpose::Clients, Some(Replication::Physical)),
            records::Purpose::LogicalReplication => (Purpose::Clients, Some(Replication::Logical)),
            records::Purpose::Lookups => (Purpose::Lookups, None),
            // Neither is ever handed over: only its permit counts.
            records::Purpose::Proof | records::Purpose::Monitor => (Purpose::Proof, None),
            records::Purpose::Hub => (Purpose::Hub, None),
        };
        let is_sound = |(name, value): &&(String, Vec<u8>)| !name.contains('\0') && !value.contains(&0);
        let target = self.target_session_attrs.as_deref().and_then(TargetSessionAttrs::named);
        Variant {
            purpose,
            replication,
            target,
            parameters: self.parameters.iter().filter(is_sound).cloned().collect(),
        }
    }

    /// As a reload to this configuration would leave it. `None` if that would retire the pool.
    pub(crate) fn route(&self, config: &Config) -> Option<Route> {
        let nearest = config.route_as(&self.database, &self.user)?;
        config.revise(&Route { is_forced: self.is_forced, variant: self.variant(), ..nearest })
    }

    /// For a retired pool. It sets no limit that others share to anything but its present value.
    pub(crate) fn stand_in(&self, config: &Config) -> Route {
        let route = config.route_as(&self.database, &self.user).unwrap_or_else(|| {
            let (anybody, own) = ("*", config.user_settings.get(&self.user));
            let lenient = Config {
                databases: [(FALLBACK_DATABASE.into(), Database::default())].into(),
                user_settings: own.map(|own| (anybody.into(), own.clone())).into_iter().collect(),
                max_user_connections: config.max_user_connections,
                ..Config::default()
            };
            let route = lenient.route_as(anybody, anybody).expect("the fallback serves it");
            Route { database: self.database.clone(), user: self.user.clone(), ..route }
        });
        Route { is_forced: self.is_forced, ..route.with_variant(self.variant()) }
    }
}
