//! What the operator sets out to do. A task leaves nothing paused or disabled.

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use pgshoal_core::Command;
use pgshoal_core::config::Config;

use crate::rng::Rng;
use crate::scenario::{Scenario, micros};
use crate::world::checks::Moment;

#[rustfmt::skip]
const VIEWS: [&str; 17] = [
    "STATS", "STATS", "STATS", "TOTALS", "POOLS", "DATABASES", "USERS", "CLIENTS", "SERVERS", "SOCKETS",
    "CHECKOUTS", "WORKERS", "LISTS", "DNS_HOSTS", "MEM", "STATE", "STATS_AVERAGES",
];

/// Without a database it means all of them.
#[derive(Clone, Debug)]
pub(in crate::world) enum Order {
    Pause(Option<String>),
    Resume(Option<String>),
    Kill(Option<String>),
    Reconnect(Option<String>),
    WaitClose(Option<String>),
    Disable(String),
    Enable(String),
    /// With what is in the file, and how that differs. `None` if it is broken.
    Reload(Option<(Rc<Config>, String)>),
    /// The first is the client, and the second the console's id for it.
    KillClient(u32, u64),
    CancelClient(u32, u64),
    Show(&'static str),
}

impl Order {
    /// Of those that a signal can give.
    pub(super) fn as_signal(&self) -> Option<Command> {
        match self {
            Self::Pause(None) => Some(Command::Pause(None)),
            Self::Resume(None) => Some(Command::Resume(None)),
            Self::Reload(_) => Some(Command::Reload),
            _ => None,
        }
    }
}

/// As SQL.
impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, database) = match self {
            Self::Pause(database) => ("PAUSE", database.as_ref()),
            Self::Resume(database) => ("RESUME", database.as_ref()),
            Self::Kill(database) => ("KILL", database.as_ref()),
            Self::Reconnect(database) => ("RECONNECT", database.as_ref()),
            Self::WaitClose(database) => ("WAIT_CLOSE", database.as_ref()),
            Self::Disable(database) => ("DISABLE", Some(database)),
            Self::Enable(database) => ("ENABLE", Some(database)),
            Self::Reload(_) => ("RELOAD", None),
            Self::KillClient(_, id) => return write!(f, "KILL_CLIENT {id}"),
            Self::CancelClient(_, id) => return write!(f, "CANCEL_CLIENT {id}"),
            Self::Show(view) => return write!(f, "SHOW {view}"),
        };
        f.write_str(verb)?;
        database.map_or(Ok(()), |name| write!(f, " \"{}\"", name.replace('"', "\"\"")))
    }
}

pub(super) enum Step {
    Give(Order),
    /// The file changes when its turn comes.
    Reload,
    /// It picks one of those that the last answer listed.
    Discipline,
    /// A new process takes over.
    Replace,
    /// Waits for it, for so many looks at most.
    Lurk(Moment, u32),
    Wait(Duration),
}

pub(super) fn plan(rng: &mut Rng, scenario: &Scenario) -> Vec<Step> {
    use Order::*;
    use Step::{Give, Wait};
    let name = rng.pick(&scenario.databases).clone();
    let target = rng.chance(0.6).then(|| name.clone());
    let longest = *rng.pick(&[1, 5000, 25_000]);
    let meanwhile = match rng.below(4) {
        0 => Step::Reload,
        1 => Give(Show(rng.pick::<&str>(&VIEWS))),
        _ => Wait(rng.duration(&micros(0..longest))),
    };
    let linger = Wait(rng.duration(&micros(0..longest)));
    match rng.below(20) {
        0..3 => vec![Give(Pause(target.clone())), meanwhile, linger, Give(Resume(target))],
        3 if target.is_some() => vec![Give(Kill(target.clone())), meanwhile, Give(Resume(target))],
        3 => {
            let each = scenario.databases.iter().cloned().map(Some).chain([None]);
            [Give(Kill(None)), meanwhile].into_iter().chain(each.map(|name| Give(Resume(name)))).collect()
        }
        4 => vec![Give(Disable(name.clone())), meanwhile, linger, Give(Enable(name))],
        5 | 6 => vec![Give(Reconnect(target))],
        7 => vec![Give(Reconnect(target.clone())), Give(WaitClose(target))],
        8 => vec![Step::Reload, Give(WaitClose(target))],
        9 | 10 => vec![Give(Show("CLIENTS")), Step::Discipline, Step::Discipline],
        11 | 12 => vec![Give(Show(rng.pick::<&str>(&VIEWS)))],
        13 => vec![Give(Reload(None))],
        _ => vec![Step::Reload],
    }
}
