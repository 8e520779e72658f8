//! Clients that write numbered rows and note what they were told of each, and an audit of that against a server.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use pgshoal_tests::{Address, Client, Login, Postgres, Reply, request, wait_for};

/// Nothing in it would stop a row from being written twice.
pub(crate) const LEDGER: &str = "create table ledger (writer int, number int); grant all on ledger to public";

const WRITERS: usize = 6;
const INSERT: &str = "insert into ledger values ($1, $2) returning current_setting('port')";
/// The load is to be there at every moment, and not to be heavy.
const PAUSE: Duration = Duration::from_millis(3);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Outcome {
    Acknowledged {
        port: u16,
        at: Instant,
    },
    /// The connection ended at this request of the transaction, with this SQLSTATE or with none.
    Interrupted {
        request: usize,
        was_last: bool,
        code: Option<String>,
    },
}

impl Outcome {
    /// Only 08006 promises anything of a commit that has been sent.
    fn is_known_to_have_failed(&self) -> bool {
        matches!(self, Self::Interrupted { was_last, code, .. } if !was_last || code.as_deref() == Some("08006"))
    }
}

/// By writer and number.
type Outcomes = BTreeMap<(usize, usize), Outcome>;

pub(crate) struct Ledger {
    outcomes: Arc<Mutex<Outcomes>>,
    is_over: Arc<AtomicBool>,
    writers: Vec<JoinHandle<()>>,
}

impl Ledger {
    /// A writer connects anew when its connection has ended, and after `stay` transactions. It repeats none.
    pub(crate) fn start(login: &Login, address: &Address, stay: usize) -> Self {
        let mut ledger = Self { outcomes: Arc::default(), is_over: Arc::default(), writers: Vec::new() };
        for writer in 0..WRITERS {
            let (outcomes, is_over) = (ledger.outcomes.clone(), ledger.is_over.clone());
            let (login, address, mut number) = (login.clone(), address.clone(), 0);
            ledger.writers.push(thread::spawn(move || {
                while !is_over.load(SeqCst) {
                    let Some(mut client) = connect(&login, &address) else { continue };
                    for turn in (0..stay).take_while(|_| !is_over.load(SeqCst)) {
                        number += 1;
                        let outcome = transact(&mut client, &requests(writer, number, turn == 0));
                        let has_ended = matches!(outcome, Outcome::Interrupted { .. });
                        outcomes.lock().unwrap().insert((writer, number), outcome);
                        thread::sleep(PAUSE);
                        if has_ended {
                            break;
                        }
                    }
                }
            }));
        }
        ledger
    }

    /// Until every writer has had a few more commits from this server. Returns when the first of them came.
    #[track_caller]
    pub(crate) fn wait_for_commits(&self, server: &Postgres, since: Instant) -> Instant {
        wait_for("every writer commits", || {
            assert!(!self.writers.iter().any(JoinHandle::is_finished), "a writer has failed");
            let outcomes = self.outcomes.lock().unwrap();
            let firsts = (0..WRITERS).map(|writer| {
                let own = outcomes.range((writer, 0)..(writer + 1, 0)).map(|(_, outcome)| outcome);
                let mut times = own.filter_map(|outcome| match *outcome {
                    Outcome::Acknowledged { port, at } if port == server.port() && at > since => Some(at),
                    _ => None,
                });
                times.next().filter(|_| times.count() >= 5)
            });
            firsts.collect::<Option<Vec<_>>>()?.into_iter().min()
        })
    }

    pub(crate) fn interruptions(&self) -> Vec<Outcome> {
        let outcomes = self.outcomes.lock().unwrap();
        outcomes.values().filter(|outcome| matches!(outcome, Outcome::Interrupted { .. })).cloned().collect()
    }

    /// Stops the writers.
    pub(crate) fn close(&mut self) {
        self.is_over.store(true, SeqCst);
        self.writers.drain(..).for_each(|writer| writer.join().unwrap());
    }

    /// `heir` has each acknowledged row and none that is known to have failed, and no row is there twice. Nor has
    /// any of the `deposed` servers a row of a transaction that went to another. Returns the rows in doubt that `heir` has.
    #[track_caller]
    pub(crate) fn audit(&mut self, heir: &Postgres, deposed: &[&Postgres]) -> usize {
        self.close();
        let (outcomes, rows) = (self.outcomes.lock().unwrap(), rows_of(heir));
        let mut in_doubt = 0;
        for (key, outcome) in outcomes.iter() {
            match (outcome, rows.contains_key(key)) {
                (Outcome::Acknowledged { .. }, is_there) => assert!(is_there, "{key:?} is lost: {outcome:?}"),
                (_, true) if outcome.is_known_to_have_failed() => {
                    panic!("{key:?} has committed: {outcome:?}")
                }
                (_, is_there) => in_doubt += usize::from(is_there),
            }
        }
        // One transaction that two servers have run has two ids, or the same by a rare chance.
        for (key, xid) in deposed.iter().flat_map(|server| rows_of(server)) {
            assert!(rows.get(&key).is_none_or(|own| *own == xid), "{key:?} has run on two servers");
            assert!(!outcomes[&key].is_known_to_have_failed(), "{key:?} has committed: {:?}", outcomes[&key]);
        }
        in_doubt
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.is_over.store(true, SeqCst);
    }
}

/// With the transaction that wrote each.
#[track_caller]
fn rows_of(server: &Postgres) -> BTreeMap<(usize, usize), String> {
    let mut rows = BTreeMap::new();
    for row in server.connect().run("select writer, number, xmin from ledger").rows() {
        let key = (row[0].parse().unwrap(), row[1].parse().unwrap());
        assert_eq!(rows.insert(key, row[2].clone()), None, "{key:?} is there twice");
    }
    rows
}

/// `None` if a node that is stopping has turned it away.
fn connect(login: &Login, address: &Address) -> Option<Client> {
    let (client, reply) = login.attempt(address);
    assert!(reply.error().is_none_or(|error| error.code.starts_with("57P")), "{reply:?}");
    reply.status().map(|_| client)
}

/// A statement on its own, a transaction block, or a statement that is prepared once for the connection.
fn requests(writer: usize, number: usize, is_first: bool) -> Vec<Vec<u8>> {
    let (writer_text, number) = (writer.to_string(), number.to_string());
    let insert = request::query(&INSERT.replace("$1", &writer_text).replace("$2", &number));
    let prepare = if is_first { request::parse("entry", INSERT) } else { Vec::new() };
    match writer % 3 {
        0 => vec![insert],
        1 => vec![request::query("begin"), insert, request::query("commit")],
        _ => vec![
            [prepare, request::run_statement("entry", &[&writer_text, &number]), request::sync()].concat(),
        ],
    }
}

fn transact(client: &mut Client, requests: &[Vec<u8>]) -> Outcome {
    let mut port = None;
    for (request, bytes) in requests.iter().enumerate() {
        // If it has been closed, its error may still be there to read.
        _ = client.socket().write_all(bytes);
        let reply: Reply = client.read_reply();
        if reply.status().is_none() {
            let code = reply.error().map(|error| error.code);
            assert!(matches!(code.as_deref(), None | Some("08006" | "08007" | "57P01")), "{reply:?}");
            return Outcome::Interrupted { request, was_last: request + 1 == requests.len(), code };
        }
        assert_eq!(reply.error(), None);
        port = port.or(reply.rows().concat().pop());
    }
    Outcome::Acknowledged { port: port.unwrap().parse().unwrap(), at: Instant::now() }
}
