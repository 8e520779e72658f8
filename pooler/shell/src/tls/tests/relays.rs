//! A session that stays here, while another process has its plaintext.

use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::AsyncWrite;
use tokio::time::timeout;

use super::streams::{finish, pair, read, read_to_end, write};
use crate::handover::Parking;
use crate::os::Stream;
use crate::platform::Transport;

/// The client's end, and the end that the other process gets.
async fn relayed(parking: &Parking, unwritten: &[u8]) -> (Stream, Stream) {
    let (ours, client) = pair("tlsv1.3").await;
    (client, relay(parking, ours, unwritten))
}

fn relay(parking: &Parking, ours: Stream, unwritten: &[u8]) -> Stream {
    let detached = parking.park(ours, unwritten.to_vec()).unwrap();
    assert!(detached.is_relayed && detached.unwritten.is_empty() && parking.relays() > 0);
    parking.unpark(detached.socket).unwrap()
}

fn pattern(length: u32) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

/// Returns how much was taken before the writer had to wait, with the relay given every chance to go on.
async fn fill(writer: &mut Stream, bytes: &[u8]) -> usize {
    let mut taken = 0;
    loop {
        let write = poll_fn(|cx| Pin::new(&mut *writer).poll_write(cx, &bytes[taken..]));
        let Ok(written) = timeout(Duration::from_millis(20), write).await else { return taken };
        taken += written.unwrap();
        assert!(taken < bytes.len(), "it never blocked");
    }
}

async fn write_until_it_fails(writer: &mut Stream) {
    while poll_fn(|cx| Pin::new(&mut *writer).poll_write(cx, &[0; 4096])).await.is_ok() {}
}

#[tokio::test]
async fn each_side_can_finish_and_still_read() {
    let parking = Parking::default();
    for client_is_first in [true, false] {
        let (mut client, process) = relayed(&parking, b"unwritten").await;
        assert_eq!(read(&mut client).await.unwrap(), b"unwritten");
        let (mut first, mut second) = if client_is_first { (client, process) } else { (process, client) };
        write(&mut first, b"question").await;
        finish(&mut first).await;
        assert_eq!(read_to_end(&mut second).await, b"question");
        write(&mut second, b"answer").await;
        finish(&mut second).await;
        assert_eq!(read_to_end(&mut first).await, b"answer");
        parking.outlast_relays().await;
    }
}

#[tokio::test]
async fn a_side_that_does_not_read_holds_the_other_up_and_loses_nothing() {
    let (parking, bytes) = (Parking::default(), pattern(16_000_000));
    for client_writes in [true, false] {
        let (client, process) = relayed(&parking, b"").await;
        let (mut writer, mut reader) = if client_writes { (client, process) } else { (process, client) };
        SockRef::from(&writer).set_send_buffer_size(100_000).unwrap();
        let taken = fill(&mut writer, &bytes).await;
        // The other direction is not held up.
        write(&mut reader, b"meanwhile").await;
        assert_eq!(read(&mut writer).await.unwrap(), b"meanwhile");
        let write_the_rest = async {
            write(&mut writer, &bytes[taken..]).await;
            drop(writer);
        };
        assert!(tokio::join!(write_the_rest, read_to_end(&mut reader)).1 == bytes);
        drop(reader);
        parking.outlast_relays().await;
    }
}

#[tokio::test]
async fn half_a_record_that_was_read_before_comes_out_whole() {
    let (parking, bytes) = (Parking::default(), pattern(1_000_000));
    let (mut ours, mut client) = pair("tlsv1.2").await;
    let send = async {
        write(&mut client, &bytes).await;
        finish(&mut client).await;
    };
    let receive = async {
        // Four records do not fit in one read.
        let first = read(&mut ours).await.unwrap();
        [first, read_to_end(&mut relay(&parking, ours, b"")).await].concat()
    };
    assert!(tokio::join!(send, receive).1 == bytes);
}

#[tokio::test]
async fn a_close_on_either_side_ends_the_relay_though_the_other_stays() {
    let parking = Parking::default();
    let (mut client, mut process) = relayed(&parking, b"").await;
    write(&mut process, b"last words").await;
    drop(process);
    parking.outlast_relays().await;
    assert_eq!(read_to_end(&mut client).await, b"last words");

    let (client, mut process) = relayed(&parking, b"").await;
    client.reset();
    parking.outlast_relays().await;
    write_until_it_fails(&mut process).await;

    let (client, mut process) = relayed(&parking, b"").await;
    drop(client);
    write_until_it_fails(&mut process).await;
    parking.outlast_relays().await;
}

#[tokio::test]
async fn a_client_that_neither_reads_nor_leaves_does_not_keep_the_process_for_ever() {
    let parking = Parking::default();
    let (_finished_with, mut process) = relayed(&parking, b"").await;
    finish(&mut process).await;
    let (_not_reading, mut flooding) = relayed(&parking, b"").await;
    fill(&mut flooding, &vec![0; 64_000_000]).await;
    tokio::time::pause();
    assert!(timeout(Duration::from_secs(100), parking.outlast_relays()).await.is_err());
    assert_eq!(parking.relays(), 2);
    drop((process, flooding));
    // A child that another test is spawning holds copies of the sockets for a moment, which is ages on this clock.
    let began = std::time::Instant::now();
    while timeout(Duration::from_secs(100), parking.outlast_relays()).await.is_err() {
        assert!(began.elapsed() < pgshoal_tests::DEADLINE, "{} relays are left", parking.relays());
    }
}
