//! The input is what comes before a StartupMessage, from a load balancer and from a stranger. Then it is the
//! address and TLVs of a valid header.
//!
//! No HBA line lets anyone in, and the refusal says whom the pooler took the client for.

use std::net::{IpAddr, Ipv4Addr};

use pgshoal_core::config::{AuthType, Config};

use crate::lobby::{Lobby, startup};
use crate::rig::wire::{contains, encode};
use crate::secrets::spells_canary;

const BALANCER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
const STRANGER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2));
const V2_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const V2_BODY_BYTES_MAX: usize = 4096;
/// A startup packet, which is longer than any header.
const HELD_BYTES_MAX: usize = 10_004;

pub fn run(input: &[u8]) {
    if spells_canary(input) {
        return;
    }
    let whole = answer(BALANCER, input, usize::MAX);
    let split = answer(BALANCER, input, 1 + input.len() % 7);
    // Bytes behind an SSLRequest are refused only if they are in the same read.
    assert!(whole == split || contains(&whole, b"unencrypted data after"), "splitting changes the answer");
    if let Some(client) = client_in(&whole) {
        assert_eq!(client, named_by(input).to_canonical());
    }
    assert!(client_in(&answer(STRANGER, input, usize::MAX)).is_none_or(|client| client == STRANGER));

    if let Some(&source) = input.first_chunk::<16>().filter(|_| input.len() >= 36) {
        let expected = (input.len() <= V2_BODY_BYTES_MAX).then(|| IpAddr::from(source).to_canonical());
        let body = &input[..input.len().min(usize::from(u16::MAX))];
        assert_eq!(client_in(&answer(BALANCER, &v2(0x21, 0x21, body), usize::MAX)), expected);
    }
}

fn answer(sender: IpAddr, input: &[u8], piece: usize) -> Vec<u8> {
    let proxy_protocol_networks = vec![BALANCER.to_string().parse().expect("an address is a network")];
    let mut lobby =
        Lobby::new(Config { auth_type: AuthType::Hba, proxy_protocol_networks, ..Config::default() });
    let id = lobby.accept(sender);
    for bytes in [input, &encode(&[startup()])].concat().chunks(piece) {
        lobby.say(id, bytes);
        assert!(lobby.held_bytes(id) <= HELD_BYTES_MAX, "{} bytes are held", lobby.held_bytes(id));
    }
    lobby.hear(id)
}

fn client_in(answer: &[u8]) -> Option<IpAddr> {
    let answer = String::from_utf8_lossy(answer);
    let (_, rest) = answer.split_once("\0C28000\0Mno pg_hba.conf entry for host \"")?;
    rest.split('"').next()?.parse().ok()
}

/// Where the specification has the source, in a header that was accepted.
fn named_by(header: &[u8]) -> IpAddr {
    match header.strip_prefix(V2_SIGNATURE) {
        Some([0x21, 0x11 | 0x12, _, _, body @ ..]) => (*body.first_chunk::<4>().unwrap()).into(),
        Some([0x21, 0x21 | 0x22, _, _, body @ ..]) => (*body.first_chunk::<16>().unwrap()).into(),
        Some(_) => BALANCER,
        None if header.starts_with(b"PROXY UNKNOWN") => BALANCER,
        None if header.starts_with(b"PROXY TCP") => {
            String::from_utf8_lossy(header).split(' ').nth(2).unwrap().parse().unwrap()
        }
        None => panic!("the balancer sent no header"),
    }
}

fn v2(command: u8, family: u8, body: &[u8]) -> Vec<u8> {
    [V2_SIGNATURE, &[command, family], &(body.len() as u16).to_be_bytes(), body].concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let v1 = b"PROXY TCP4 10.0.0.1 10.0.0.2 1 6432\r\n";
    let headers = [
        v1.to_vec(),
        b"PROXY TCP6 ::ffff:10.0.0.1 2001:db8::1 65535 0\r\n".to_vec(),
        b"PROXY UNKNOWN ::1 ::1 1 1\r\n".to_vec(),
        v2(0x20, 0x00, b""),
        v2(0x21, 0x11, b"\x0a\0\0\x01\x0a\0\0\x02\0\x01\x19\x20\x04\0\x02ab"),
        v2(0x21, 0x21, &[0x20; 36]),
        v2(0x21, 0x31, &[b'/'; 216]),
        v2(0x21, 0x11, &[1; V2_BODY_BYTES_MAX]),
    ];
    headers.iter().flat_map(|header| [header.clone(), [header, &v1[..]].concat()]).collect()
}
