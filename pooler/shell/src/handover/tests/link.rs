use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net;

use rustix::io::{FdFlags, fcntl_getfd};
use tokio::net::UnixStream;

use crate::handover::link::Link;

fn links() -> (Link, Link) {
    let (one, other) = UnixStream::pair().unwrap();
    (Link(one), Link(other))
}

fn frame(length: usize) -> Vec<u8> {
    let body = (0..length).map(|index| (index % 251) as u8);
    [b'x'].into_iter().chain((length as u32 + 4).to_be_bytes()).chain(body).collect()
}

/// The name can be read from it.
fn socket_named(name: String) -> OwnedFd {
    let (mut near, far) = net::UnixStream::pair().unwrap();
    near.write_all(name.as_bytes()).unwrap();
    far.into()
}

fn name_of(socket: OwnedFd) -> String {
    assert!(fcntl_getfd(&socket).unwrap().contains(FdFlags::CLOEXEC));
    let mut name = String::new();
    net::UnixStream::from(socket).read_to_string(&mut name).unwrap();
    name
}

#[tokio::test]
async fn descriptors_stay_with_their_frames_behind_a_full_socket() {
    let (sender, receiver) = links();
    let length = |index: usize| [0, 1, 300, 70_000, 0][index % 5] + if index == 7 { 3 << 20 } else { 0 };
    let names = |index: usize| (0..index % 3).map(move |socket| format!("{index}.{socket}"));
    let send = async {
        for index in 0..60 {
            let (bytes, sockets) = (frame(length(index)), Vec::from_iter(names(index).map(socket_named)));
            let written = sender.begin(&bytes, &sockets).await.unwrap();
            sender.write(&bytes[written..]).await.unwrap();
        }
        sender.part().await;
    };
    let receive = async move {
        for index in 0..60 {
            let (bytes, sockets) = receiver.receive().await.unwrap();
            assert!(bytes == frame(length(index)));
            assert_eq!(Vec::from_iter(sockets.into_iter().map(name_of)), Vec::from_iter(names(index)));
        }
        assert_eq!(receiver.receive().await.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    };
    tokio::join!(send, receive);
}

#[tokio::test]
async fn nonsense_and_half_a_frame_end_the_link() {
    for (bytes, kind) in
        [(&b"HTTP/1.1 400"[..], io::ErrorKind::InvalidData), (&frame(9)[..8], io::ErrorKind::UnexpectedEof)]
    {
        let (sender, receiver) = links();
        sender.write(bytes).await.unwrap();
        drop(sender);
        assert_eq!(receiver.receive().await.unwrap_err().kind(), kind);
    }
}
