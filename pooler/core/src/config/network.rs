//! A range of IP addresses.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Network {
    address: IpAddr,
    /// Aligned as [`bits`] aligns an address. An HBA file may give one with gaps.
    mask: u128,
}

impl Network {
    /// `prefix` is what follows the slash.
    pub(super) fn with_prefix(address: IpAddr, prefix: &str) -> Result<Self, String> {
        let width = width(address);
        let length = prefix.parse().ok().filter(|&length| length <= width);
        let length = length.ok_or_else(|| format!("expected a number from 0 to {width} after the slash"))?;
        Ok(Self { address, mask: leading_ones(length) })
    }

    /// `None` if the two are of different families.
    pub(super) fn with_mask(address: IpAddr, mask: IpAddr) -> Option<Self> {
        (address.is_ipv4() == mask.is_ipv4()).then(|| Self { address, mask: bits(mask) })
    }

    /// Whether it lies wholly in a range that the internet does not route.
    pub(super) fn is_private(&self) -> bool {
        const PRIVATE: [&str; 9] = [
            "127.0.0.0/8",
            "10.0.0.0/8",
            "172.16.0.0/12",
            "192.168.0.0/16",
            "169.254.0.0/16",
            "100.64.0.0/10",
            "::1",
            "fc00::/7",
            "fe80::/10",
        ];
        let mut ranges = PRIVATE.iter().filter_map(|range| range.parse::<Self>().ok());
        ranges.any(|range| range.contains(self.address) && self.mask & range.mask == range.mask)
    }

    /// An IPv4-mapped IPv6 address counts as IPv4.
    pub fn contains(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        address.is_ipv4() == self.address.is_ipv4() && (bits(address) ^ bits(self.address)) & self.mask == 0
    }
}

/// An address, with or without a prefix length.
impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const MAPPED_PREFIX_BITS: u32 = Ipv6Addr::BITS - Ipv4Addr::BITS;
        let address = text.split_once('/').map_or(text, |(address, _)| address);
        let address = address.parse().map_err(|_| "expected an IP address or a range such as 10.0.0.0/8")?;
        let network = match text.split_once('/') {
            Some((_, prefix)) => Self::with_prefix(address, prefix)?,
            None => Self { address, mask: leading_ones(width(address)) },
        };
        let is_mapped = address != address.to_canonical() && network.mask.count_ones() >= MAPPED_PREFIX_BITS;
        Ok(match is_mapped {
            true => Self { address: address.to_canonical(), mask: network.mask << MAPPED_PREFIX_BITS },
            false => network,
        })
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { address, mask } = *self;
        match address {
            _ if mask.leading_ones() == mask.count_ones() => write!(f, "{address}/{}", mask.count_ones()),
            IpAddr::V4(_) => write!(f, "{address} {}", Ipv4Addr::from_bits((mask >> 96) as u32)),
            IpAddr::V6(_) => write!(f, "{address} {}", Ipv6Addr::from_bits(mask)),
        }
    }
}

fn width(address: IpAddr) -> u32 {
    if address.is_ipv4() { Ipv4Addr::BITS } else { Ipv6Addr::BITS }
}

/// With the first bit at the top in both families.
fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
        IpAddr::V6(address) => address.to_bits(),
    }
}

fn leading_ones(count: u32) -> u128 {
    !u128::MAX.checked_shr(count).unwrap_or(0)
}
