use std::future::poll_fn;
use std::sync::Arc;

use loom::sync::atomic::{AtomicBool, Ordering};
use loom::thread::{self, JoinHandle};

use crate::block_on;
use crate::ready::{Bell, ReadyList};

fn take(list: &ReadyList<usize>) -> Vec<usize> {
    let mut batch = Vec::new();
    block_on(poll_fn(|cx| list.poll_take(cx, &mut batch)));
    batch
}

/// The flag is relaxed, so only the bell can make it visible.
fn write_and_ring(bell: &Bell<usize>) -> (Arc<AtomicBool>, JoinHandle<()>) {
    let (written, waker) = (Arc::new(AtomicBool::new(false)), bell.waker());
    let flag = written.clone();
    let writer = thread::spawn(move || {
        flag.store(true, Ordering::Relaxed);
        waker.wake();
    });
    (written, writer)
}

/// One thread for each token writes and rings. The consumer sleeps, answers and looks until it has seen all.
fn every_write_is_seen(tokens: [usize; 2]) {
    loom::model(move || {
        let list = ReadyList::new();
        let bells = [list.bell(0), list.bell(1)];
        let writers = tokens.map(|token| write_and_ring(&bells[token]));
        let mut seen = [false; 2];
        while seen != [true; 2] {
            for token in take(&list) {
                bells[token].answer();
                for index in (0..2).filter(|&index| tokens[index] == token) {
                    seen[index] = writers[index].0.load(Ordering::Relaxed);
                }
            }
        }
        writers.into_iter().for_each(|(_, writer)| writer.join().unwrap());
    });
}

#[test]
fn no_ring_of_two_bells_is_lost() {
    every_write_is_seen([0, 1]);
}

#[test]
fn no_ring_of_one_bell_from_two_threads_is_lost() {
    every_write_is_seen([0, 0]);
}

#[test]
fn a_write_is_seen_even_if_its_ring_found_the_token_listed() {
    loom::model(|| {
        let list = ReadyList::new();
        let bell = list.bell(0);
        bell.ring();
        let (written, writer) = write_and_ring(&bell);
        loop {
            assert_eq!(take(&list), [0]);
            bell.answer();
            if written.load(Ordering::Relaxed) {
                break;
            }
        }
        writer.join().unwrap();
    });
}

#[test]
fn a_token_is_listed_once_until_it_is_answered() {
    loom::model(|| {
        let list = ReadyList::new();
        let bell = list.bell(0);
        let writers = [write_and_ring(&bell), write_and_ring(&bell)];
        assert_eq!(take(&list), [0]);
        writers.into_iter().for_each(|(_, writer)| writer.join().unwrap());
        assert!(list.is_empty());
        bell.answer();
        bell.ring();
        assert_eq!(take(&list), [0]);
    });
}
