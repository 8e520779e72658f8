use std::sync::Arc;
use std::time::Duration;

use loom::thread;
use pgshoal_core::config::{AuthType, Config, Database};
use pgshoal_core::{ConnectError, Instant, Node, NodeMail, Output, Peer, Worker};

use crate::block_on;
use crate::platform::{Clock, Letter};
use crate::switchboard::Switchboard;

const HOUR: Duration = Duration::from_secs(3600);
/// Loom's default is too small for a debug build of the cores.
const STACK_WORDS: usize = 1 << 15;

/// A clock that stands at so many seconds. A timer fires at once or never.
#[derive(Clone, Copy)]
struct Stopped(u64);

impl Clock for Stopped {
    fn now(&self) -> Instant {
        Instant::after_origin(Duration::from_secs(self.0))
    }

    fn wake_time(&self, deadline: Instant) -> tokio::time::Instant {
        let now = tokio::time::Instant::now();
        if deadline <= self.now() { now - HOUR } else { now + HOUR }
    }
}

/// Takes a client as far as a failed connect. The letter that says so makes the node set a time to try again.
fn news_of_a_failed_connect(node: &mut Node, worker: &mut Worker, database: u8) -> NodeMail {
    let now = Stopped(0).now();
    let client = worker.handle_accept(now, Peer::Unix { uid: None });
    let startup = [b"\0\0\0\x1b\0\x03\0\0user\0u\0database\0", &[database, 0, 0][..]].concat();
    worker.handle_bytes(now, client, &startup);
    let server = 'connect: loop {
        while let Some(output) = worker.poll_output() {
            match output {
                Output::ToNode(mail) => node.handle_mail(now, mail),
                Output::Connect(server, _) => break 'connect server,
                _ => {}
            }
        }
        worker.handle_mail(now, node.poll_mail().expect("the login leads to a connect").1);
    };
    worker.handle_connect_failed(now, server, ConnectError { reason: "test".into(), is_local: true });
    match worker.poll_output() {
        Some(Output::ToNode(mail)) => mail,
        other => panic!("expected a letter to the node, got {other:?}"),
    }
}

fn spawn(run: impl FnOnce() + Send + 'static) -> thread::JoinHandle<()> {
    thread::Builder::new().stack_size(STACK_WORDS).spawn(run).unwrap()
}

/// Two workers each make the node set a deadline, at these times, while its clock stands at 10 s. Each deadline
/// that has passed must be acted on, which shows as a second letter to that worker.
fn race(seconds: [u64; 2]) {
    let database = Database { user: Some("u".into()), ..Database::default() };
    let config =
        Config { databases: [("*".into(), database)].into(), auth_type: AuthType::Any, ..Config::default() };
    let (mut node, mut workers) = Node::new(config, 2, [1; 32]);
    let news = [0, 1].map(|id| news_of_a_failed_connect(&mut node, &mut workers[id], b'a' + id as u8));
    let (switchboard, mut mailboxes) = Switchboard::<()>::new(node, 2);
    let switchboard = Arc::new(switchboard);
    let senders = news.into_iter().zip(seconds).map(|(letter, second)| {
        let switchboard = switchboard.clone();
        spawn(move || switchboard.deliver(&Stopped(second), Letter::ToNode(letter)))
    });
    let senders: Vec<_> = senders.collect();
    let retries = async {
        for (mailbox, _) in mailboxes.iter_mut().zip(seconds).filter(|&(_, second)| second < 10) {
            mailbox.recv().await.expect("news of the failure");
            mailbox.recv().await.expect("the order to try again");
        }
    };
    block_on(async {
        tokio::select! {
            biased;
            () = switchboard.keep_time(&Stopped(10)) => unreachable!("it never returns"),
            () = retries => {}
        }
    });
    senders.into_iter().for_each(|sender| sender.join().unwrap());
    for (mailbox, second) in mailboxes.iter().zip(seconds) {
        assert_eq!(mailbox.len(), usize::from(second >= 10), "a retry came early or twice");
    }
}

fn model(seconds: [u64; 2]) {
    // Loom runs all its threads on this one. The runtime only lends its timers, and never runs.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _context = runtime.enter();
    let mut model = loom::model::Builder::new();
    // Without a bound this takes minutes. `LOOM_MAX_PREEMPTIONS` raises it.
    model.preemption_bound.get_or_insert(2);
    model.check(move || spawn(move || race(seconds)).join().unwrap());
}

#[test]
fn an_earlier_deadline_cuts_the_sleep_short() {
    model([20, 0]);
}

#[test]
fn a_deadline_set_while_another_is_handled_is_not_lost() {
    model([0, 1]);
}
