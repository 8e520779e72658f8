//! However a login is damaged, nothing panics; and however its bytes are split, the result is the same.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;

fn damaged(mut bytes: Vec<u8>, damage: &[(Index, u8)]) -> Vec<u8> {
    damage.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
    bytes
}

/// Feeds pieces of the given sizes, and tells how it ended and how many bytes were never fed.
fn run<T: Debug>(
    mut bytes: &[u8],
    sizes: &[usize],
    mut feed: impl FnMut(&[u8]) -> Step<T>,
) -> (Step<T>, usize) {
    for &size in sizes.iter().cycle() {
        let step = feed(bytes.split_off(..size.min(bytes.len())).unwrap());
        if bytes.is_empty() || !matches!(step, Ok(None)) {
            return (step, bytes.len());
        }
    }
    unreachable!("there is at least one size")
}

/// All that a caller can see of a run. After an error, what is left over does not matter.
fn observed<T: Debug>((step, unfed): (Step<T>, usize), unread: &[u8], out: &[u8]) -> String {
    format!("{step:?}, left {:?}, sent {out:?}", step.is_ok().then_some(unfed + unread.len()))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 512,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Encryption requests are left out: for them, what has arrived already is meant to matter.
    #[test]
    fn a_client_login_does_not_depend_on_the_split(
        method in 0..3_usize,
        damage in vec(any::<(Index, u8)>(), 0..3),
        sizes in vec(1..40_usize, 1..8),
    ) {
        let (auth_type, secret) = &challenging_methods()[method];
        let mut script = recorded(*auth_type, secret).to_door;
        script[0] = startup(&[("user", USER), ("options", "-c a=b\\ c --d=e"), ("_pq_.f", "g")]);
        script.push(message(b'Q', b"select 1\0"));
        let bytes = damaged(script.concat(), &damage);
        let [whole, split] = [&[usize::MAX], &sizes[..]].map(|sizes| {
            let mut door = Door::new(*auth_type, Some(secret.clone()));
            observed(run(&bytes, sizes, |piece| door.feed(piece)), &door.unread, &door.out)
        });
        prop_assert!(!damage.is_empty() || whole.starts_with("Ok(Some(Authenticated"));
        prop_assert_eq!(whole, split);
    }

    #[test]
    fn a_server_login_does_not_depend_on_the_split(
        method in 0..3_usize,
        damage in vec(any::<(Index, u8)>(), 0..3),
        sizes in vec(1..40_usize, 1..8),
    ) {
        let (auth_type, secret) = &challenging_methods()[method];
        let mut script = recorded(*auth_type, secret).to_visitor;
        script.pop();
        script.extend([message(b'S', b"a\0b\0"), message(b'K', &[1; 8]), READY.to_vec(), message(b'N', b"\0")]);
        let bytes = damaged(script.concat(), &damage);
        let [whole, split] = [&[usize::MAX], &sizes[..]].map(|sizes| {
            let mut visitor = Visitor::new(Some(plain(PASSWORD)), None);
            observed(run(&bytes, sizes, |piece| visitor.feed(piece)), &visitor.unread, &visitor.out)
        });
        prop_assert!(!damage.is_empty() || whole.starts_with("Ok(Some(ServerWelcome"));
        prop_assert_eq!(whole, split);
    }
}
