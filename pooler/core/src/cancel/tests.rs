use super::{CancelKey, Directory};
use crate::entropy::Entropy;
use crate::ids::{ConnId, Seat, WorkerId};

fn seat(index: u32) -> Seat {
    Seat { worker: WorkerId(1), conn: ConnId { index, generation: 1 } }
}

fn issue(directory: &mut Directory, owner: Seat) -> CancelKey {
    directory.issue(owner, &mut Entropy::from_seed([7; 32]))
}

/// The bits that are set in every key, and those that are set in any.
fn layout(peer_id: u16) -> (u64, u64) {
    let mut entropy = Entropy::from_seed([7; 32]);
    let keys = (0..64).map(|_| u64::from_be_bytes(CancelKey::generate(peer_id, &mut entropy).0));
    keys.fold((u64::MAX, 0), |(all, any), key| (all & key, any | key))
}

#[test]
fn a_key_has_a_positive_pid_the_peer_id_three_hops_and_the_rest_random() {
    assert_eq!(layout(0x1234), (0x0034_1200_0000_0003, 0x7f34_12ff_ffff_ffff));
}

#[test]
fn without_a_peer_id_its_bytes_are_random_too() {
    assert_eq!(layout(0), (0x0000_0000_0000_0003, 0x7fff_ffff_ffff_ffff));
}

#[test]
fn a_look_up_ignores_the_hop_count_and_no_other_bit() {
    let mut directory = Directory::new(5);
    let key = u64::from_be_bytes(issue(&mut directory, seat(1)).0);
    let owner = |flipped: u64| directory.owner(CancelKey::parse(&(key ^ flipped).to_be_bytes()).unwrap());
    (0..4).for_each(|hops| assert_eq!(owner(hops), Some(seat(1))));
    (2..64).for_each(|bit| assert_eq!(owner(1 << bit), None, "bit {bit}"));
}

#[test]
fn a_key_in_use_is_not_issued_again_and_a_revoked_one_leads_nowhere() {
    let mut directory = Directory::new(0);
    // Both draw from the same seed, so the second collides at its first try.
    let keys = [1, 2].map(|index| issue(&mut directory, seat(index)));
    assert_eq!(keys.map(|key| directory.owner(key)), [Some(seat(1)), Some(seat(2))]);
    directory.revoke(keys[0]);
    assert_eq!(keys.map(|key| directory.owner(key)), [None, Some(seat(2))]);
}

#[test]
fn only_eight_bytes_make_a_key() {
    [0, 4, 7, 9, 260].into_iter().for_each(|length| assert_eq!(CancelKey::parse(&vec![1; length]), None));
}

#[test]
fn a_key_does_not_print() {
    assert_eq!(format!("{:?}", issue(&mut Directory::new(0), seat(1))), "<key>");
}
