use crate::cancel::KeyLength::{Long, Short};
use crate::cancel::{CancelKey, Directory, KeyLength};
use crate::entropy::Entropy;
use crate::ids::{ConnId, Seat, WorkerId};

fn seat(index: u32) -> Seat {
    Seat { worker: WorkerId(1), conn: ConnId { index, generation: 1 } }
}

fn issue(directory: &mut Directory, owner: Seat, length: KeyLength) -> CancelKey {
    directory.issue(owner, length, &mut Entropy::from_seed([7; 32]))
}

/// The bits that are set in every key, and those that are set in any.
fn layout(length: KeyLength, peer_id: u16) -> [String; 2] {
    let mut entropy = Entropy::from_seed([7; 32]);
    let keys = [(); 64].map(|()| CancelKey::generate(length, peer_id, &mut entropy));
    let combine: [fn(u8, u8) -> u8; 2] = [|a, b| a & b, |a, b| a | b];
    combine.map(|combine| {
        let column = |at: usize| keys.iter().map(|key| key.as_bytes()[at]).reduce(combine).unwrap();
        (0..keys[0].as_bytes().len()).map(|at| format!("{:02x}", column(at))).collect()
    })
}

#[test]
fn a_key_has_a_positive_pid_the_peer_id_three_hops_and_the_rest_random() {
    assert_eq!(layout(Short, 0x1234), ["0034120000000003", "7f3412ffffffffff"]);
}

#[test]
fn without_a_peer_id_its_bytes_are_random_too() {
    assert_eq!(layout(Short, 0), ["0000000000000003", "7fffffffffffffff"]);
}

#[test]
fn a_long_key_adds_the_number_of_its_layout_and_27_random_bytes() {
    let [all, any] = layout(Short, 0x1234);
    assert_eq!(layout(Long, 0x1234), [all + "01" + &"00".repeat(27), any + "01" + &"ff".repeat(27)]);
}

#[test]
fn a_look_up_ignores_the_hop_count_and_no_other_bit() {
    for length in [Short, Long] {
        let mut directory = Directory::new(5);
        let key = issue(&mut directory, seat(1), length);
        for bit in 0..key.as_bytes().len() * 8 {
            let mut flipped = key.as_bytes().to_vec();
            flipped[bit / 8] ^= 1 << (bit % 8);
            let owner = CancelKey::parse(&flipped).and_then(|key| directory.owner(key));
            assert_eq!(owner, matches!(bit, 56 | 57).then_some(seat(1)), "bit {bit}");
        }
    }
}

#[test]
fn the_start_of_a_long_key_is_no_key() {
    let mut directory = Directory::new(0);
    let key = issue(&mut directory, seat(1), Long);
    assert_eq!(directory.owner(CancelKey::parse(&key.as_bytes()[..8]).unwrap()), None);
}

#[test]
fn a_key_in_use_is_not_issued_again_and_a_revoked_one_leads_nowhere() {
    for length in [Short, Long] {
        let mut directory = Directory::new(0);
        // Both draw from the same seed, so the second collides at its first try.
        let keys = [1, 2].map(|index| issue(&mut directory, seat(index), length));
        assert_eq!(keys.map(|key| directory.owner(key)), [Some(seat(1)), Some(seat(2))]);
        directory.revoke(keys[0].id());
        assert_eq!(keys.map(|key| directory.owner(key)), [None, Some(seat(2))]);
    }
}

#[test]
fn only_the_lengths_and_the_layout_that_we_issue_make_a_key() {
    let accepted = |byte| (0..=260).filter(move |&length| CancelKey::parse(&vec![byte; length]).is_some());
    assert_eq!(accepted(1).collect::<Vec<_>>(), [8, 36]);
    assert_eq!(accepted(2).collect::<Vec<_>>(), [8]);
}

#[test]
fn a_key_does_not_print() {
    assert_eq!(format!("{:?}", issue(&mut Directory::new(0), seat(1), Long)), "<key>");
}
