use std::time::Duration;

use crate::cancel::{CancelKey, Forward, Forwarding, Requester};
use crate::time::Instant;

fn at(seconds: u64) -> Instant {
    Instant::after_origin(Duration::from_secs(seconds))
}

fn forward(peer: u16, number: u8, expires: Option<u64>) -> Forward {
    let requester = Requester { seat: None, expires: expires.map(at) };
    Forward { peer, key: CancelKey::parse(&[number; 8]).unwrap(), requester }
}

fn drain(forwarding: &mut Forwarding, now: u64, peer: u16, size: u32) -> Vec<Result<u8, u8>> {
    let number = |forward: Forward| forward.key.as_bytes()[0];
    std::iter::from_fn(|| forwarding.poll(at(now), peer, size))
        .map(|next| next.map(number).map_err(number))
        .collect()
}

#[test]
fn a_peer_gets_its_cancels_in_order_and_only_so_many_at_once() {
    let mut forwarding = Forwarding::default();
    assert!((1..=5).all(|number| forwarding.push(forward(7, number, None)).is_none()));
    assert_eq!((drain(&mut forwarding, 0, 7, 2), forwarding.load(7)), (vec![Ok(1), Ok(2)], (2, 3)));
    forwarding.finish(7);
    assert_eq!(drain(&mut forwarding, 0, 7, 1), []);
    assert_eq!(drain(&mut forwarding, 0, 7, 2), [Ok(3)]);
    assert_eq!(drain(&mut forwarding, 0, 7, 0), [Ok(4), Ok(5)]);
    (0..4).for_each(|_| forwarding.finish(7));
    assert_eq!((drain(&mut forwarding, 0, 7, 2), forwarding.load(7)), (vec![], (0, 0)));
}

#[test]
fn a_cancel_whose_time_is_up_is_not_sent_and_takes_no_place() {
    let mut forwarding = Forwarding::default();
    for (number, expires) in [(1, 10), (2, 10), (3, 11), (4, 11)] {
        forwarding.push(forward(7, number, Some(expires)));
    }
    assert_eq!(drain(&mut forwarding, 10, 7, 1), [Err(1), Err(2), Ok(3)]);
    assert_eq!((drain(&mut forwarding, 11, 7, 1), forwarding.load(7)), (vec![Err(4)], (1, 0)));
}

#[test]
fn a_dead_peer_fills_only_its_own_queue() {
    let mut forwarding = Forwarding::default();
    forwarding.push(forward(7, 1, None));
    drain(&mut forwarding, 0, 7, 1);
    assert_eq!((0..2000).filter(|_| forwarding.push(forward(7, 2, None)).is_none()).count(), 1024);
    assert!(forwarding.push(forward(8, 3, None)).is_none());
    assert_eq!((drain(&mut forwarding, 0, 8, 1), forwarding.load(7)), (vec![Ok(3)], (1, 1024)));
}
