//! The left side of an HBA line: which clients it is for.

use std::net::IpAddr;
use std::slice::Iter;

use super::{Attempt, Rule};
use crate::config::error::suggestion;
use crate::config::names::Names;
use crate::config::records::{Record, Word, single};
use crate::config::{Idents, Network, Replication};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Line {
    transport: Transport,
    databases: Vec<Databases>,
    users: Vec<Names>,
    /// `None` for any address, and on a `local` line.
    network: Option<Network>,
    pub(super) rule: Rule,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Transport {
    Unix,
    Tcp,
    Tls,
    NoTls,
    /// We turn down every request for it, so no client has it.
    Gss,
}

const TRANSPORTS: [(&str, Transport); 6] = [
    ("local", Transport::Unix),
    ("host", Transport::Tcp),
    ("hostssl", Transport::Tls),
    ("hostnossl", Transport::NoTls),
    ("hostgssenc", Transport::Gss),
    ("hostnogssenc", Transport::Tcp),
];

#[derive(Debug, Clone, PartialEq, Eq)]
enum Databases {
    SameUser,
    Replication,
    Named(Names),
}

impl Line {
    pub(super) fn parse(record: &Record, idents: &Idents) -> Result<Self, String> {
        let mut fields = record.fields.iter();
        let transport = Transport::parse(&single(fields.next(), "connection type")?.text)?;
        let databases = list(fields.next(), "database", Databases::parse)?;
        let users = list(fields.next(), "user", Names::parse_user)?;
        let network = if transport == Transport::Unix { None } else { take_network(&mut fields)? };
        let method = single(fields.next(), "method")?;
        let rule = Rule::parse(&record.at, transport, &method.text, fields.as_slice(), idents)?;
        Ok(Self { transport, databases, users, network, rule })
    }

    pub(super) fn matches_public_addresses(&self) -> bool {
        !matches!(self.transport, Transport::Unix | Transport::Gss)
            && self.network.is_none_or(|network| !network.is_private())
    }

    pub(super) fn matches(&self, attempt: &Attempt<'_>) -> bool {
        self.transport.matches(attempt)
            && self.network.zip(attempt.address).is_none_or(|(network, address)| network.contains(address))
            && self.databases.iter().any(|databases| databases.matches(attempt))
            && self.users.iter().any(|users| users.contains(attempt.user))
    }
}

impl Transport {
    fn parse(word: &str) -> Result<Self, String> {
        let known = TRANSPORTS.iter().find(|(name, _)| *name == word);
        known.map(|&(_, transport)| transport).ok_or_else(|| {
            let hint = suggestion(word, TRANSPORTS.iter().map(|&(name, _)| name));
            format!("expected a connection type such as local or host, or include and one file{hint}")
        })
    }

    fn matches(self, attempt: &Attempt<'_>) -> bool {
        let is_tcp = attempt.address.is_some();
        match self {
            Self::Unix => !is_tcp,
            Self::Tcp => is_tcp,
            Self::Tls => is_tcp && attempt.is_tls,
            Self::NoTls => is_tcp && !attempt.is_tls,
            Self::Gss => false,
        }
    }
}

impl Databases {
    fn parse(word: &Word) -> Result<Self, String> {
        match word.unquoted() {
            Some("sameuser") => Ok(Self::SameUser),
            Some("replication") => Ok(Self::Replication),
            Some(keyword @ ("samerole" | "samegroup")) => {
                Err(format!("{keyword} is not supported, since only the server knows a role's members"))
            }
            _ => Names::parse(word).map(Self::Named),
        }
    }

    /// Physical replication has no database. Logical replication has one, and is matched by it.
    fn matches(&self, attempt: &Attempt<'_>) -> bool {
        let is_physical = attempt.replication == Some(Replication::Physical);
        match self {
            Self::Replication => is_physical,
            Self::SameUser => !is_physical && attempt.database == attempt.user,
            Self::Named(names) => !is_physical && names.contains(attempt.database),
        }
    }
}

fn list<T>(
    field: Option<&Vec<Word>>,
    what: &str,
    parse: fn(&Word) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    let words = field.ok_or_else(|| format!("the line ends before the {what}"))?;
    words.iter().map(|word| parse(word).map_err(|problem| format!("{what}: {problem}"))).collect()
}

fn take_network(fields: &mut Iter<'_, Vec<Word>>) -> Result<Option<Network>, String> {
    let word = single(fields.next(), "address")?;
    let parse = |text: &str| {
        text.parse::<IpAddr>()
            .map_err(|_| "address: expected all or a range such as 10.0.0.0/8; host names are not supported")
    };
    match (word.unquoted(), word.text.split_once('/')) {
        (Some("all"), _) => Ok(None),
        (Some(keyword @ ("samehost" | "samenet")), _) => {
            Err(format!("address: {keyword} is not supported; write the range, such as 10.0.0.0/8"))
        }
        (_, Some((address, prefix))) => Network::with_prefix(parse(address)?, prefix)
            .map(Some)
            .map_err(|cause| format!("address: {cause}")),
        (_, None) => {
            let address = parse(&word.text)?;
            let mask = single(fields.next(), "mask")?.text.parse().ok();
            let network = mask.and_then(|mask| Network::with_mask(address, mask));
            network.map(Some).ok_or_else(|| "address: expected /length, or a mask of the same family".into())
        }
    }
}
