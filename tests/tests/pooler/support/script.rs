//! Scripts whose expectations must hold on PostgreSQL itself, and then through the pooler.

use pgshoal_tests::request::{parse, query, run_statement, sync};
use pgshoal_tests::{Address, Client, Message, Reply};

use super::{Rig, superuser};

/// A used server, a new server for every transaction, a cache that always evicts, and a server of one's own.
const POOLS: [&[(&str, &str)]; 4] = [
    &[],
    &[("server_lifetime", "0")],
    &[("max_prepared_statements", "1")],
    &[("pool_mode", "session"), ("default_pool_size", "20")],
];

const EMPTY_SCHEMA: &str =
    "drop schema public cascade; create schema public; grant all on schema public to public;
    create table items (id int); grant all on items to public";

/// Where a script's clients connect.
pub(crate) struct Place(Address);

impl Place {
    #[track_caller]
    pub(crate) fn connect(&self) -> Client {
        superuser().connect(&self.0)
    }

    #[track_caller]
    pub(crate) fn connect_with(&self, parameter: &str, value: &str) -> Client {
        superuser().parameter(parameter, value).connect(&self.0)
    }
}

/// Runs each script directly and on each of [`POOLS`], with an empty table `items (id int)`. Most of the pools
/// have one server, so only one client at a time may be in a transaction.
pub(crate) fn assert_everywhere(scripts: &[fn(&Place)]) {
    let mut rig = Rig::pool_of_one();
    let run_all = |rig: &mut Rig, address: Address| {
        for script in scripts {
            rig.observer.run(EMPTY_SCHEMA);
            script(&Place(address.clone()));
        }
    };
    println!("on PostgreSQL itself");
    let direct = rig.postgres.address();
    run_all(&mut rig, direct);
    for settings in POOLS {
        println!("through pgshoal with {settings:?}");
        // On a slow machine a Parse would be answered locally, and its error would come later.
        let settings = settings.iter().chain(&[("prepare_wait_timeout", "0")]);
        rig.reconfigure(|pooler| settings.fold(pooler, |pooler, (key, value)| pooler.set(key, value)));
        let pooled = rig.pooler.address();
        run_all(&mut rig, pooled);
    }
}

pub(crate) trait Script {
    /// Sends `requests` in one write and reads the messages in `expected`. Each is its type, with the columns of
    /// a row, the code of an error, the value of a parameter or a status other than idle: `2 D(a,b) E(22012) Z(E)`.
    fn expect(&mut self, requests: &[Vec<u8>], expected: &str) -> Reply;

    /// Parse and Sync, which must succeed.
    fn prepare(&mut self, name: &str, sql: &str);

    /// Bind, Execute and Sync. Gives the columns of all rows, parted by commas, or else the SQLSTATE.
    fn outcome(&mut self, name: &str, values: &[&str]) -> String;

    #[track_caller]
    fn expect_query(&mut self, sql: &str, expected: &str) -> Reply {
        self.expect(&[query(sql)], expected)
    }
}

impl Script for Client {
    #[track_caller]
    fn expect(&mut self, requests: &[Vec<u8>], expected: &str) -> Reply {
        self.send(&requests.concat());
        let (mut reply, mut rest) = (Reply::default(), expected);
        while !rest.is_empty() {
            let Some(message) = self.read() else { panic!("closed before {rest:?}, after {reply:?}") };
            let after = rest.strip_prefix(&summary(&message)).filter(|after| !after.starts_with('('));
            reply.0.push(message);
            let Some(after) = after else { panic!("expected {expected:?}, and not at {rest:?}: {reply:?}") };
            rest = after.trim_start();
        }
        reply
    }

    #[track_caller]
    fn prepare(&mut self, name: &str, sql: &str) {
        self.send(&[parse(name, sql), sync()].concat());
        let reply = self.read_reply();
        assert_eq!(reply.tags(), "1Z", "{reply:?}");
    }

    #[track_caller]
    fn outcome(&mut self, name: &str, values: &[&str]) -> String {
        self.send(&[run_statement(name, values), sync()].concat());
        let reply = self.read_reply();
        assert!(reply.status().is_some() && !reply.tags().contains(['1', '3', 't', 'T', 'n']), "{reply:?}");
        reply.error().map_or_else(|| reply.rows().concat().join(","), |error| error.code)
    }
}

fn summary(message: &Message) -> String {
    let tag = char::from(message.tag);
    match tag {
        'D' => format!("D({})", message.columns().join(",")),
        'E' => format!("E({})", message.field('C')),
        'S' => format!("S({})", message.strings()[1]),
        'Z' if message.body != b"I" => format!("Z({})", message.body.escape_ascii()),
        _ => tag.to_string(),
    }
}
