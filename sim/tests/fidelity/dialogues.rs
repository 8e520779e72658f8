//! What cannot be sent all at once: a migration between two requests, and replication.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use pgshoal_sim::postgres::{Options, Output, Postgres as Model, SessionId, Statement, Tag, Template};
use pgshoal_sim::wire::{self, Target};
use pgshoal_tests::{DEADLINE, Postgres};

use crate::{start_real, transcript, users};

const TAG: Tag = Tag { client: 1, request: 2 };

/// One connection to each server.
struct Both {
    real: Postgres,
    socket: TcpStream,
    model: Model,
    session: SessionId,
}

impl Both {
    fn log_in(parameters: &[(&str, &str)]) -> Self {
        let real = start_real();
        let socket = TcpStream::connect(("127.0.0.1", real.port())).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        let mut model = Model::new(Options { users: users(), ..Options::default() });
        let mut both = Self { session: model.accept(Duration::ZERO), real, socket, model };
        let parameters = [&[("user", "alice"), ("database", "postgres")], parameters].concat();
        both.ask(|out| wire::startup(out, wire::PROTOCOL_3_0, &parameters));
        both
    }

    /// Sends what draws one ReadyForQuery, and returns the replies that both give, apart from CopyData.
    fn ask(&mut self, encode: impl FnOnce(&mut Vec<u8>)) -> String {
        let (mut input, mut real, mut model) = (Vec::new(), Vec::new(), Vec::new());
        encode(&mut input);
        self.socket.write_all(&input).unwrap();
        while !transcript(&real).last().is_some_and(|line| line.starts_with('Z')) {
            let mut buffer = [0; 4096];
            let length = self.socket.read(&mut buffer).unwrap();
            assert!(length > 0, "the server closed after {:?}", transcript(&real));
            real.extend(&buffer[..length]);
        }
        self.model.handle_bytes(Duration::ZERO, self.session, &input);
        while let Some(Output::Send(_, bytes)) = self.model.poll_output() {
            model.extend(bytes);
        }
        let [real, model] = [real, model].map(|output| {
            transcript(&output).into_iter().filter(|line| !line.starts_with('d')).collect::<Vec<_>>()
        });
        assert_eq!(model, real);
        real.join("\n")
    }

    fn query(&mut self, statement: &Statement) -> String {
        self.ask(|out| wire::query(out, &statement.to_sql(TAG)))
    }

    fn prepare(&mut self, name: &str, template: Template) {
        self.ask(|out| {
            wire::parse(out, name, &template.to_sql());
            wire::sync(out);
        });
    }

    fn run(&mut self, name: &str) -> String {
        self.ask(|out| {
            wire::describe(out, Target::Statement, name);
            wire::sync(out);
        });
        self.ask(|out| {
            wire::bind(out, "", name, &[Some("c1 r2"), Some("1")]);
            wire::execute(out, "", 0);
            wire::sync(out);
        })
    }

    fn migrate(&mut self) {
        self.real.connect().run(&self.model.migrate().unwrap().migration_sql());
    }
}

#[test]
fn a_migration_makes_a_shape_stale_and_leaves_an_inferred_type() {
    let mut both = Both::log_in(&[]);
    both.prepare("shaped", Template::Shaped);
    both.prepare("keyed", Template::Keyed);
    both.migrate();
    assert!(both.run("shaped").contains("RevalidateCachedQuery"));
    both.prepare("new_shaped", Template::Shaped);
    both.prepare("new_keyed", Template::Keyed);
    assert_ne!(both.run("keyed"), both.run("new_keyed"));
    assert!(both.run("new_shaped").contains("SELECT 1"));
    both.migrate();
    assert!(both.run("shaped").contains("SELECT 1"));
    assert!(both.run("new_shaped").contains("RevalidateCachedQuery"));
}

#[test]
fn a_parse_keeps_a_migration_out_until_its_transaction_ends() {
    let mut both = Both::log_in(&[]);
    both.query(&Statement::Begin);
    both.prepare("shaped", Template::Shaped);
    let locks = "SELECT count(*) FROM pg_locks WHERE relation = 'shapes'::regclass";
    assert_eq!((both.real.connect().value(locks), both.model.migrate()), ("1".into(), None));
    both.query(&Statement::RuntimeError);
    both.migrate();
}

#[test]
fn a_literal_keeps_its_meaning_until_plans_are_discarded() {
    let mut both = Both::log_in(&[]);
    both.query(&Statement::Set { name: "TimeZone".into(), value: "Asia/Tokyo".into() });
    both.prepare("", Template::Instant);
    let in_tokyo = both.run("");
    for (statement, is_kept) in [(Statement::ResetAll, true), (Statement::DiscardAll, false)] {
        both.ask(|out| {
            wire::parse(out, "reset", &statement.to_sql(TAG));
            wire::bind(out, "", "reset", &[]);
            wire::execute(out, "", 0);
            wire::close(out, Target::Statement, "reset");
            wire::sync(out);
        });
        assert_eq!(both.run("") == in_tokyo, is_kept);
    }
}

#[test]
fn a_replication_connection_streams_and_refuses_batches() {
    for kind in ["true", "database"] {
        let mut both = Both::log_in(&[("replication", kind)]);
        both.real.connect().run("SELECT pg_create_physical_replication_slot('c1_r2')");
        both.query(&Statement::Echo);
        assert!(both.run("").contains("08P01"));
        let replies = both.ask(|out| {
            wire::query(out, &Statement::StartReplication.to_sql(TAG));
            wire::copy_done(out);
        });
        assert!(replies.starts_with('W') && replies.contains("START_REPLICATION"), "{replies}");
    }
}
