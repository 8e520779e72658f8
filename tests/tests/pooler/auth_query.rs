//! Users that are looked up on the server.

use std::collections::BTreeSet;

use pgshoal_tests::request::sasl_initial_response;
use pgshoal_tests::{Client, Login, PoolerBuilder, Postgres, Reply};
use postgres_protocol::password::md5;

use crate::support::{BACKEND_PID, Rig, assert_fatal, enqueue, expect_fatal, sockets};

const PASSWORD: &str = "open sesame";
const IS_LOOKUP: &str = "application_name = 'pgshoal authentication'";
/// Takes its snapshot, waits at the gate, and counts itself.
const GATED_QUERY: &str = "select rolname, rolpassword from pg_advisory_xact_lock_shared(1), nextval('lookups'), pg_authid where rolname = $1";

fn looking_up(pooler: PoolerBuilder) -> PoolerBuilder {
    // With no timeout, a look-up can wait at the gate, and a login that is left waiting fails its test.
    let pooler = pooler.set("client_login_timeout", 0).set("server_connect_timeout", 0);
    pooler.set("auth_type", "scram-sha-256").set("auth_user", "postgres")
}

/// The server asks `alice` for SCRAM, and trusts all others.
fn start(configure: impl FnOnce(PoolerBuilder) -> PoolerBuilder) -> Rig {
    let postgres = Postgres::builder().hba("host all alice all scram-sha-256").start();
    let mut rig = Rig::on(postgres, |pooler| configure(looking_up(pooler)));
    rig.observer.run(&format!(
        "create role alice login password '{PASSWORD}'; create role bob login password '{PASSWORD}';
         create sequence lookups"
    ));
    rig
}

fn login(user: &str, database: &str) -> Login {
    Login::new(user, database).password(PASSWORD)
}

#[track_caller]
fn assert_admits(rig: &Rig, user: &str, database: &str, password: &str) {
    let mut client = login(user, database).password(password).connect(&rig.pooler.address());
    assert_eq!(client.value("select session_user"), user);
}

#[track_caller]
fn assert_refuses(rig: &Rig, user: &str, database: &str, password: &str) {
    assert_fatal(&login(user, database).password(password).attempt(&rig.pooler.address()).1, "28P01");
}

/// A client whose startup packet the pooler has read.
fn begin_login(rig: &Rig, user: &str) -> Client {
    let mut client = Client::open(&rig.pooler.address());
    client.send(&login(user, "postgres").startup_packet());
    sockets::wait_until_received(&client);
    client
}

fn finish_login(client: &mut Client, user: &str, password: &str) -> Reply {
    login(user, "postgres").password(password).authenticate(client)
}

fn lookups(rig: &mut Rig) -> usize {
    rig.observer.value("select last_value from lookups").parse().unwrap()
}

#[test]
fn a_login_that_finds_no_room_still_gives_its_pool_the_new_password() {
    let mut rig = start(|pooler| pooler.set("max_client_conn", 1).set("server_lifetime", 0));
    let mut veteran = login("alice", "postgres").connect(&rig.pooler.address());
    veteran.run("select 1");
    rig.wait_for_backends("usename = 'alice'", 0);
    rig.observer.run("alter role alice password 'second'");
    assert_fatal(&login("alice", "postgres").password("second").attempt(&rig.pooler.address()).1, "53300");
    assert_eq!(veteran.value("select session_user"), "alice");
}

#[test]
fn a_change_to_a_role_counts_at_the_next_login() {
    let mut rig = start(|pooler| pooler.set("default_pool_size", 2));
    // It keeps the pool alive, with the keys of the first password.
    let mut veteran = login("alice", "postgres").connect(&rig.pooler.address());
    veteran.run("begin");
    rig.observer.run("alter role alice password 'second'");
    assert_refuses(&rig, "alice", "postgres", PASSWORD);
    let mut clients: Vec<_> = (0..12)
        .map(|_| login("alice", "postgres").password("second").connect(&rig.pooler.address()))
        .collect();
    veteran.run("commit");
    clients.push(veteran);
    let mut backends = BTreeSet::new();
    for client in &mut clients {
        let backend = client.value(BACKEND_PID);
        rig.observer.run(&format!("select pg_terminate_backend({backend})"));
        rig.wait_until_gone(&backend);
        backends.insert(backend);
        let closed = || rig.pooler.log().matches("57P01").count() == backends.len();
        pgshoal_tests::wait_until("the pooler notices", closed);
    }

    let changes = [
        ("valid until '2001-01-01'", "valid until 'infinity'"),
        ("nologin", "login"),
        ("password null", &format!("password '{PASSWORD}'")),
    ];
    for (change, undoing) in changes {
        assert_admits(&rig, "bob", "postgres", PASSWORD);
        rig.observer.run(&format!("alter role bob {change}"));
        assert_refuses(&rig, "bob", "postgres", PASSWORD);
        assert_refuses(&rig, "bob", "postgres", "");
        rig.observer.run(&format!("alter role bob {undoing}"));
    }
    assert_admits(&rig, "bob", "postgres", PASSWORD);
    rig.observer.run("drop role bob");
    assert_refuses(&rig, "bob", "postgres", PASSWORD);
}

#[test]
fn a_login_with_the_new_password_repairs_a_pool_whose_keys_are_refused() {
    let mut rig = start(|pooler| pooler.set("server_lifetime", 0).set("server_login_retry", 3600));
    let [mut first, mut second] = [(); 2].map(|()| login("alice", "postgres").connect(&rig.pooler.address()));
    first.run("select 1");
    rig.wait_for_backends("usename = 'alice'", 0);
    rig.observer.run("alter role alice password 'second'");
    assert_eq!(first.query("select 1").error_code(), "28P01");
    assert_admits(&rig, "alice", "postgres", "second");
    assert_eq!(second.value("select session_user"), "alice");
}

#[test]
fn each_database_can_have_its_own_user_query_and_place_for_look_ups() {
    let witness = "auth_query='select $1::text, session_user || ''@'' || current_database()'";
    let mut rig = start(|pooler| {
        pooler
            .user("listed", "on file")
            .database("own_query", &format!("dbname=postgres {witness}"))
            .database("own_user", &format!("dbname=postgres auth_user=reader {witness}"))
            .database("own_place", &format!("dbname=postgres auth_dbname=directory {witness}"))
            .database("directory", "dbname=template1 user=reader")
            .database("forced", "dbname=postgres user=reader")
    });
    rig.observer.run(&format!("create role reader login; create role listed login password '{PASSWORD}'"));
    let passwords = [
        ("postgres", PASSWORD),
        ("own_query", "postgres@postgres"),
        ("own_user", "reader@postgres"),
        ("own_place", "postgres@template1"),
    ];
    for (database, right) in passwords {
        assert_admits(&rig, "bob", database, right);
        let others = passwords.iter().filter(|(_, password)| *password != right);
        others.for_each(|(_, wrong)| assert_refuses(&rig, "bob", database, wrong));
    }
    assert_admits(&rig, "listed", "postgres", "on file");
    assert_refuses(&rig, "listed", "postgres", PASSWORD);
    assert_eq!(
        login("alice", "forced").connect(&rig.pooler.address()).value("select session_user"),
        "reader"
    );

    rig.reconfigure(|pooler| {
        let pooler = pooler.set("auth_type", "md5").set("auth_dbname", "template1");
        pooler.database("shop", &format!("dbname=postgres auth_user=reader {witness}"))
    });
    assert_admits(&rig, "bob", "shop", "reader@template1");
    assert_refuses(&rig, "bob", "postgres", PASSWORD);

    rig.reconfigure(|pooler| looking_up(pooler).set("auth_type", "trust"));
    assert_admits(&rig, "bob", "postgres", "");
    assert_fatal(&login("nobody", "postgres").attempt(&rig.pooler.address()).1, "28000");
}

#[test]
fn look_ups_do_not_wait_behind_clients() {
    let mut rig = start(|pooler| pooler);
    let connect = |rig: &Rig| login("bob", "postgres").connect(&rig.pooler.address());
    // The pool of `auth_user` itself is the full one.
    rig.reconfigure(|pooler| looking_up(pooler).database("postgres", "user=postgres"));
    let [mut holder, mut waiter] = [(); 2].map(|()| connect(&rig));
    holder.run("begin");
    enqueue(&mut waiter, "select 1");
    connect(&rig);
    assert_refuses(&rig, "bob", "postgres", "wrong");
    drop((holder, waiter));

    rig.reconfigure(|pooler| looking_up(pooler).set("max_db_connections", 1).set("workers", 1));
    let [mut holder, mut waiter] = [(); 2].map(|()| connect(&rig));
    holder.run("begin");
    // Were it served first, it would keep the one slot.
    enqueue(&mut waiter, "begin");
    let mut newcomer = begin_login(&rig, "bob");
    holder.run("commit");
    assert_fatal(&finish_login(&mut newcomer, "bob", "wrong"), "28P01");
    assert_eq!(waiter.read_reply().status(), Some('T'));
}

#[test]
fn logins_share_a_look_up_that_begins_after_they_came() {
    const STORM: usize = 60;
    let mut rig = start(|pooler| pooler.set("auth_query", GATED_QUERY));
    rig.close_gate();
    let leaver = begin_login(&rig, "bob");
    rig.wait_at_gate(1);
    rig.observer.run("alter role bob password 'second'");
    let mut storm: Vec<_> = (0..STORM).map(|_| begin_login(&rig, "bob")).collect();
    let mut other = begin_login(&rig, "alice");
    rig.wait_at_gate(2);
    // The reply that it leaves behind, with the old password, must reach nobody.
    sockets::hang_up(leaver);
    rig.open_gate();

    assert_fatal(&finish_login(&mut storm.pop().unwrap(), "bob", PASSWORD), "28P01");
    for client in &mut storm {
        assert_eq!(finish_login(client, "bob", "second").status(), Some('I'));
    }
    assert_eq!(finish_login(&mut other, "alice", PASSWORD).status(), Some('I'));
    // One each for the leaver, the storm and alice, and perhaps for a login that was between two threads.
    let count = lookups(&mut rig);
    assert!((3..=6).contains(&count), "{count} look-ups");
    assert_eq!(rig.backends(IS_LOOKUP), 2);
}

#[test]
fn nothing_of_the_client_but_its_name_reaches_the_look_up_and_that_stays_text() {
    let mut rig = start(|pooler| pooler.set("auth_query", "select * from public.spy($1)"));
    rig.observer.run(
        "create table seen (name text, settings text);
         create function spy(text) returns table (name name, secret text) language sql as $$
             insert into public.seen select $1, current_user || string_agg(name || setting, ',') from pg_settings;
             select rolname, rolpassword from pg_authid where rolname = $1
         $$",
    );
    let settings = [
        ("search_path", "pg_temp"),
        ("application_name", "mine"),
        ("TimeZone", "Asia/Tokyo"),
        ("client_encoding", "SJIS"),
        ("role", "bob"),
        ("options", "-c standard_conforming_strings=off -c ignore_system_indexes=on"),
        ("replication", "database"),
    ];
    let wrong = login("bob", "postgres").password("wrong");
    let laden = settings.iter().fold(wrong.clone(), |login, (name, value)| login.parameter(name, value));
    for login in [laden, wrong] {
        assert_fatal(&login.attempt(&rig.pooler.address()).1, "28P01");
    }
    assert_eq!(rig.observer.run("select count(*), count(distinct settings) from seen").rows(), [["2", "1"]]);

    let name = r#"o'neil "é" \ $1; --"#;
    assert_refuses(&rig, name, "postgres", PASSWORD);
    rig.observer.run(&format!("create role \"{}\" login password '{PASSWORD}'", name.replace('"', "\"\"")));
    assert_admits(&rig, name, "postgres", PASSWORD);
    assert_eq!(rig.observer.value("select distinct name from seen where name <> 'bob'"), name);
}

#[test]
fn a_look_up_that_goes_wrong_fails_its_login_at_once_and_only_the_log_says_why() {
    let faults = [
        ("auth_query='select $1::text'", "expected two columns"),
        ("auth_query='select $1::text, ''open sesame'', 3'", "expected two columns"),
        (
            "auth_query='select $1::text, ''open sesame'' from generate_series(1, 2)'",
            "expected one row, got 2",
        ),
        ("auth_query='select ''postgres'', ''open sesame'' where $1::text > '''''", "another user"),
        ("auth_query='select $1::text, ''SCRAM-SHA-256$4096:cut'''", "damaged"),
        ("auth_query='select ''bob'', ''open sesame'''", "requires 0"),
        ("auth_query='select * from missing($1)'", "function missing"),
        ("auth_query='select $1::text, pg_terminate_backend(pg_backend_pid())'", "57P01"),
        ("auth_user=bob", "permission denied"),
        ("auth_user=nobody", "\"nobody\" does not exist"),
    ];
    let mut rig = start(|pooler| {
        faults.iter().enumerate().fold(
            pooler.set("server_login_retry", 3600),
            |pooler, (index, (options, _))| {
                pooler.database(&format!("fault{index}"), &format!("dbname=postgres {options}"))
            },
        )
    });
    let refusal = |rig: &Rig, database: &str| {
        let mut client = Client::open(&rig.pooler.address());
        client.send(&login("bob", database).startup_packet());
        expect_fatal(&mut client, "08006")
    };
    let mut messages = BTreeSet::new();
    for (index, (_, cause)) in faults.iter().enumerate() {
        let database = format!("fault{index}");
        messages.extend([refusal(&rig, &database), refusal(&rig, &database)]);
        let is_explained = |line: &str| line.contains(&database) && line.replace('\\', "").contains(cause);
        pgshoal_tests::wait_until(cause, || rig.pooler.log().lines().any(is_explained));
    }
    assert_admits(&rig, "bob", "postgres", PASSWORD);
    rig.postgres.stop();
    messages.insert(refusal(&rig, "postgres"));
    assert_eq!(messages.len(), 1, "{messages:?}");
}

#[test]
fn notices_and_reports_in_the_reply_are_passed_over() {
    let mut rig = start(|pooler| pooler.set("auth_query", "select $1::text, chatty()"));
    rig.observer.run(
        "create function chatty() returns text language plpgsql as $$
         begin raise warning 'hello'; set timezone = 'Asia/Tokyo'; return 'from the function'; end $$",
    );
    let (_, reply) = login("bob", "postgres").password("from the function").attempt(&rig.pooler.address());
    assert!(
        reply.status() == Some('I') && !format!("{reply:?}").contains("Tokyo") && !reply.tags().contains('N')
    );

    // The form of a function with OUT parameters that finds nothing.
    rig.reconfigure(|pooler| looking_up(pooler).set("auth_query", "select nullif($1, $1), 'open sesame'"));
    assert_refuses(&rig, "bob", "postgres", PASSWORD);
}

/// All that a stranger sees of a failed login: its outline with the name taken out, and the salt.
fn impression(rig: &Rig, user: &str, database: &str) -> (String, String) {
    let mut client = Client::open(&rig.pooler.address());
    client.send(&login(user, database).startup_packet());
    let offer = client.read().unwrap();
    client.send(&sasl_initial_response("SCRAM-SHA-256", b"n,,n=,r=abcdefgh"));
    let challenge = String::from_utf8(client.read().unwrap().body).unwrap();
    let (salt, iterations) = challenge.split_once(",s=").expect(user).1.split_once(',').unwrap();
    let (_, reply) = login(user, database).password("wrong").attempt(&rig.pooler.address());
    assert_fatal(&reply, "28P01");
    let error = format!("{:?}", reply.0.last().unwrap().strings()).replace(user, "USER");
    (format!("{offer:?} {} {iterations} {} {error}", challenge.len(), reply.tags()), salt.to_owned())
}

#[test]
fn a_stranger_cannot_tell_which_users_and_databases_exist() {
    let with_secret = |secret: &'static str| {
        move |pooler| {
            let pooler =
                looking_up(pooler).without("databases", "*").database("postgres", "").database("gone", "");
            pooler.set("auth_dbname", "postgres").set("auth_mock_secret", secret)
        }
    };
    let mut rig = start(with_secret("one"));
    rig.observer.run(&format!(
        "create role expired login password 'x' valid until '2001-01-01'; create role barred password 'x';
         create role blank login; create role hashed login password '{}'",
        md5(b"x", "hashed")
    ));
    let users = ["nobody", "alice", "expired", "barred", "blank", "hashed"];
    let survey = |rig: &Rig| {
        users.map(|user| {
            let databases = ["postgres", "gone", "unlisted"].repeat(3);
            let seen: BTreeSet<_> =
                databases.iter().map(|database| impression(rig, user, database)).collect();
            assert_eq!(seen.len(), 1, "{user}: {seen:?}");
            seen.into_iter().next().unwrap()
        })
    };
    let first = survey(&rig);
    assert!(first.iter().all(|(outline, _)| *outline == first[0].0), "{first:?}");
    assert_eq!(first.iter().map(|(_, salt)| salt).collect::<BTreeSet<_>>().len(), users.len());
    for database in ["gone", "unlisted"] {
        assert_fatal(&login("alice", database).attempt(&rig.pooler.address()).1, "3D000");
    }

    rig.reconfigure(with_secret("one"));
    assert_eq!(survey(&rig), first);
    rig.reconfigure(with_secret("two"));
    assert_ne!(impression(&rig, "nobody", "postgres"), first[0]);

    // Without `auth_dbname` nobody can be looked up in a missing database.
    for auth_type in ["scram-sha-256", "md5"] {
        rig.reconfigure(|pooler| looking_up(pooler).set("auth_type", auth_type).user("postgres", "in plain"));
        let [unknown, known] = ["nobody", "alice"].map(|user| {
            let [present, missing] = ["postgres", "gone"].map(|database| impression(&rig, user, database));
            (present.1 == missing.1, present.0, missing.0)
        });
        assert_eq!(unknown, known, "{auth_type}");
        assert_eq!(known.1, known.2);
    }
}
