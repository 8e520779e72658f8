//! What the kernel knows of loopback TCP sockets: a way to see, from outside, how far the pooler has got.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use pgshoal_tests::{Client, wait_until};

const ESTABLISHED: u32 = 0x01;
const CLOSE_WAIT: u32 = 0x08;
const LISTEN: u32 = 0x0A;
const KEEPALIVE_TIMER: u32 = 2;

pub(crate) struct TcpSocket {
    pub(crate) local_ip: IpAddr,
    local_port: u16,
    remote_port: u16,
    state: u32,
    unacknowledged: u32,
    /// Bytes, or for a listener the connections that it has not accepted.
    pub(crate) unread: u32,
    /// Until the next keepalive probe.
    keepalive_seconds: Option<u32>,
}

/// Waits until the other side has read all that `client` sent, or has closed.
#[track_caller]
pub(crate) fn wait_until_received(client: &Client) {
    let ours = client.socket().local_addr().unwrap().as_socket().unwrap().port();
    let Some(theirs) = client.socket().peer_addr().ok().and_then(|peer| peer.as_socket()) else { return };
    let theirs = theirs.port();
    let closed =
        || client.socket().peer_addr().is_err() || find(ours, theirs).is_some_and(|s| s.state == CLOSE_WAIT);
    wait_until("the bytes arrive", || find(ours, theirs).is_some_and(|s| s.unacknowledged == 0) || closed());
    wait_until("the pooler reads them", || find(theirs, ours).is_some_and(|s| s.unread == 0) || closed());
}

/// Waits until the owner of the socket between these ports has closed it.
#[track_caller]
pub(crate) fn wait_until_closed(local_port: u16, remote_port: u16) {
    let open = || find(local_port, remote_port).is_some_and(|s| matches!(s.state, ESTABLISHED | CLOSE_WAIT));
    // The table is not a snapshot, and one reading can miss a line.
    wait_until("the socket is closed", || !open() && !open());
}

/// Closes `client` with no Terminate, and waits until the pooler has closed its end too.
#[track_caller]
pub(crate) fn hang_up(client: Client) {
    let port = |address: std::io::Result<socket2::SockAddr>| address.unwrap().as_socket().unwrap().port();
    let (ours, theirs) = (port(client.socket().local_addr()), port(client.socket().peer_addr()));
    drop(client);
    wait_until_closed(theirs, ours);
}

pub(crate) fn listeners(port: u16) -> Vec<TcpSocket> {
    let all = table("tcp").into_iter().chain(table("tcp6"));
    all.filter(|socket| socket.state == LISTEN && socket.local_port == port).collect()
}

pub(crate) fn keepalive_seconds(local_port: u16, remote_port: u16) -> Option<u32> {
    find(local_port, remote_port)?.keepalive_seconds
}

fn find(local_port: u16, remote_port: u16) -> Option<TcpSocket> {
    table("tcp")
        .into_iter()
        .find(|socket| (socket.local_port, socket.remote_port) == (local_port, remote_port))
}

fn table(name: &str) -> Vec<TcpSocket> {
    const TIME_WAIT: &str = " 06 ";
    let text = fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default();
    // Those in TIME_WAIT are of no interest, and after a busy test they are most of the table.
    text.lines().skip(1).filter(|line| !line.contains(TIME_WAIT)).map(parse).collect()
}

fn parse(line: &str) -> TcpSocket {
    let fields: Vec<&str> = line.split([' ', ':']).filter(|field| !field.is_empty()).take(10).collect();
    let hex = |text: &str| u32::from_str_radix(text, 16).unwrap();
    let words = (0..fields[1].len()).step_by(8).map(|at| hex(&fields[1][at..at + 8]));
    let octets: Vec<u8> = words.flat_map(u32::to_ne_bytes).collect();
    let local_ip = match <[u8; 4]>::try_from(octets) {
        Ok(octets) => Ipv4Addr::from(octets).into(),
        Err(octets) => Ipv6Addr::from(<[u8; 16]>::try_from(octets).unwrap()).into(),
    };
    TcpSocket {
        local_ip,
        local_port: hex(fields[2]) as u16,
        remote_port: hex(fields[4]) as u16,
        state: hex(fields[5]),
        unacknowledged: hex(fields[6]),
        unread: hex(fields[7]),
        keepalive_seconds: (hex(fields[8]) == KEEPALIVE_TIMER).then(|| hex(fields[9]) / 100),
    }
}
