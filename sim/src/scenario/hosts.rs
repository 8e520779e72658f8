//! The addresses of the database. All lead to the one model, which can tell on which it was reached.

use std::net::IpAddr;

use pgshoal_core::config::Address;

use super::Climate;
use crate::rng::Rng;

/// The one name. Its addresses are in a network of their own.
pub(super) const NAME: &str = "db";
const NETWORK_OF_NAME: &str = "10.0.1.";

pub(crate) const MAX_HOSTS: usize = 3;

/// What follows `host=`.
pub(super) fn pick_list(rng: &mut Rng, climate: Climate) -> &'static str {
    match rng.below(12) {
        0 => "10.0.0.2",
        1 => "10.0.0.1,10.0.0.2",
        2 | 3 => NAME,
        4 => "db,10.0.0.2",
        5 if climate != Climate::Orderly => "10.0.0.0,10.0.0.1",
        _ => "10.0.0.1",
    }
}

/// What DNS says of the name.
pub(crate) fn pick_answer(rng: &mut Rng, climate: Climate) -> Vec<IpAddr> {
    let answers: [&[u8]; 5] = [&[1], &[2], &[3], &[1, 2], &[0, 3]];
    let answer = rng.pick(&answers[..answers.len() - usize::from(climate == Climate::Orderly)]);
    answer.iter().map(|&host| [10, 0, 1, host].into()).collect()
}

/// An address for each host of a user's own list.
pub(super) fn stand_ins(list: &str, known: &mut Vec<String>) -> String {
    let stand_in = |host: &str| {
        let number = known.iter().position(|other| other == host).unwrap_or(known.len());
        known.extend((number == known.len()).then(|| host.into()));
        format!("10.1.{}.{}", number / 255 % 256, 1 + number % 255)
    };
    list.split(',').map(stand_in).collect::<Vec<_>>().join(",")
}

/// The place in a cluster of the host at this address, in either network.
pub(crate) fn index_of(address: &Address) -> Option<usize> {
    let Address::Tcp { host, .. } = address else { return None };
    host.rsplit('.').next()?.parse::<usize>().ok()?.checked_sub(1).filter(|&index| index < MAX_HOSTS)
}

pub(crate) fn answer_for(index: usize) -> Vec<IpAddr> {
    vec![[10, 0, 1, index as u8 + 1].into()]
}

/// Nothing listens there.
pub(crate) fn is_dead(address: &Address) -> bool {
    matches!(address, Address::Tcp { host, .. } if host.ends_with(".0"))
}

/// The address, if it is one that the name has had.
pub(crate) fn resolved(address: &Address) -> Option<IpAddr> {
    match address {
        Address::Tcp { host, .. } if host.starts_with(NETWORK_OF_NAME) => host.parse().ok(),
        _ => None,
    }
}

/// The server behind an address, as the configuration spells it.
pub(crate) fn as_spelled(address: &Address) -> Address {
    match address {
        &Address::Tcp { port, .. } if resolved(address).is_some() => Address::Tcp { host: NAME.into(), port },
        _ => address.clone(),
    }
}
