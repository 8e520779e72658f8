//! A transaction costs a read and a write on each leg, a wait before each read, and nothing else.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::{fs, thread};

use nix::libc::{SYS_recvfrom, SYS_sendto, c_long};
use nix::sys::ptrace;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use pgshoal_tests::request::{parse, query, run_statement, sync};
use pgshoal_tests::{Pooler, Postgres};

const TRANSACTIONS: usize = 200;

/// How often the only worker makes each system call over so many transactions.
fn count_calls(pooler: &Pooler, mut transact: impl FnMut()) -> BTreeMap<c_long, usize> {
    let threads = fs::read_dir(format!("/proc/{}/task", pooler.pid())).unwrap();
    let mut threads = threads.map(|entry| entry.unwrap().path());
    let worker = threads.find(|thread| fs::read(thread.join("comm")).unwrap() == b"worker-0\n").unwrap();
    let id = Pid::from_raw(worker.file_name().unwrap().to_str().unwrap().parse().unwrap());
    let (is_counting, is_over) = (AtomicBool::new(false), AtomicBool::new(false));
    let (has_stopped, stops) = mpsc::channel();
    let trace = || {
        let mut counts = BTreeMap::new();
        ptrace::seize(id, ptrace::Options::PTRACE_O_TRACESYSGOOD).unwrap();
        ptrace::interrupt(id).unwrap();
        waitpid(id, Some(WaitPidFlag::__WALL)).unwrap();
        has_stopped.send(()).unwrap();
        for is_entry in [true, false].into_iter().cycle() {
            ptrace::syscall(id, None).unwrap();
            assert_eq!(waitpid(id, Some(WaitPidFlag::__WALL)), Ok(WaitStatus::PtraceSyscall(id)));
            if is_over.load(Ordering::SeqCst) {
                break;
            }
            if is_entry && is_counting.load(Ordering::SeqCst) {
                let call = fs::read_to_string(worker.join("syscall")).unwrap();
                *counts.entry(call.split(' ').next().unwrap().parse().unwrap()).or_default() += 1;
            }
        }
        ptrace::detach(id, None).unwrap();
        counts
    };
    thread::scope(|scope| {
        let tracer = scope.spawn(trace);
        stops.recv().unwrap();
        transact();
        is_counting.store(true, Ordering::SeqCst);
        (0..TRANSACTIONS).for_each(|_| transact());
        is_over.store(true, Ordering::SeqCst);
        transact();
        tracer.join().unwrap()
    })
}

#[test]
fn a_transaction_makes_six_system_calls() {
    let postgres = Postgres::start();
    let pooler = Pooler::builder(&postgres).set("pool_mode", "transaction").set("workers", 1).start();
    let mut client = pooler.connect();
    client.run("SET work_mem = '5MB'");
    let execution = [run_statement("s", &["1"]), sync()].concat();
    client.send(&[parse("s", "SELECT $1::int"), execution.clone()].concat());
    client.read_reply();
    for request in [query("SELECT 1"), execution] {
        let mut counts = count_calls(&pooler, || {
            client.send(&request);
            assert_eq!(client.read_reply().error(), None);
        });
        let [reads, writes] = [SYS_recvfrom, SYS_sendto].map(|call| counts.remove(&call).unwrap_or(0));
        assert_eq!([reads, writes], [2 * TRANSACTIONS; 2]);
        // Timers add a few. One more call in each transaction would add 200.
        let others: usize = counts.values().sum();
        assert!(others < 2 * TRANSACTIONS + TRANSACTIONS / 2, "by number: {counts:?}");
    }
}
