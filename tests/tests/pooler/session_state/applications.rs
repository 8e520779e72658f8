//! Programs that rely on their session, unchanged.

use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::scope;

use pgshoal_tests::Login;

use super::{start, wait_for_pins};
use crate::support::script::Script;

#[test]
fn fifty_tenants_on_a_pool_of_two_see_only_their_own_rows() {
    let (mut rig, _admin) = start(2, |pooler| pooler.user("app", ""));
    rig.observer.run(
        "create role app login; create table notes as select n % 50 as tenant from generate_series(1, 150) n;
         grant select on notes to app; alter table notes enable row level security;
         create policy own on notes using (tenant::text = current_setting('app.tenant', true))",
    );
    const SEEN: &str = "select coalesce(string_agg(tenant::text, ' '), 'nothing') from notes";
    let address = &rig.pooler.address();
    let work = |first: usize| {
        let mut client = Login::new("app", "postgres").connect(address);
        client.prepare("seen", SEEN);
        client.prepare("become", "select set_config($1, $2, false)");
        for round in 0..4 {
            assert_eq!(client.value(SEEN), "nothing");
            let tenant = ((first + round) % 50).to_string();
            match (first + round) % 3 {
                0 => drop(client.run(&format!("set app.tenant = {tenant}"))),
                1 => assert_eq!(client.outcome("become", &["app.tenant", &tenant]), tenant),
                _ => drop(
                    client.run(&format!("begin; select set_config('app.tenant', '{tenant}', false); commit")),
                ),
            }
            let own = [&*tenant; 3].join(" ");
            assert_eq!(client.value(SEEN), own);
            client.run("begin; set app.tenant = 7; rollback");
            assert_eq!(client.outcome("seen", &[]), own);
            client.run(["reset app.tenant", "reset all"][round % 2]);
        }
    };
    scope(|scope| (0..50).for_each(|first| drop(scope.spawn(move || work(first)))));
}

#[test]
fn pg_dump_and_pg_restore_run_beside_other_traffic_and_harm_nobody() {
    let (mut rig, mut admin) = start(4, |pooler| pooler);
    rig.observer.run(
        "create type mood as enum ('up', 'down'); create table kinds (id serial primary key, mood mood);
         insert into kinds (mood) select 'up' from generate_series(1, 500);
         create table parts (kind int references kinds, note text); create index on parts (note);
         insert into parts select id, md5(id::text) from kinds; create view counts as select count(*) from parts;
         create function twice(int) returns int return $1 * 2; select lo_from_bytea(4242, 'blob')",
    );
    rig.observer.run("create database copy");
    let (address, folder) = (&rig.pooler.address(), rig.pooler.site().dir().join("dump"));
    let (port, is_done) = (rig.pooler.port().to_string(), &AtomicBool::new(false));
    let run = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(rig.postgres.bin(program));
        let output =
            command.args(["-h", "127.0.0.1", "-p", &port, "-U", "postgres"]).args(arguments).output();
        output.ok().filter(|output| output.status.success() && output.stderr.is_empty()).is_some()
    };
    let bystander = |database| {
        let mut client = Login::new("postgres", database).connect(address);
        let sql = "select current_setting('search_path'), current_setting('row_security'), \
            current_setting('check_function_bodies'), current_setting('transaction_read_only'), \
            (select count(*) from pg_prepared_statements)";
        loop {
            assert_eq!(client.run(sql).rows(), [["\"$user\", public", "on", "on", "off", "0"]]);
            if is_done.load(Relaxed) {
                return;
            }
        }
    };
    let (folder, plain) = (folder.to_str().unwrap(), &format!("{}.sql", folder.display()));
    let outcomes = scope(|scope| {
        for database in ["postgres", "copy"] {
            scope.spawn(move || bystander(database));
        }
        let outcomes = [
            run("pg_dump", &["--format=directory", "--jobs=2", "--file", folder, "postgres"]),
            run("pg_restore", &["--exit-on-error", "--jobs=2", "--dbname=copy", folder]),
            run("pg_dump", &["--file", plain, "copy"]),
        ];
        is_done.store(true, Relaxed);
        outcomes
    });
    assert_eq!(outcomes, [true; 3], "{}", rig.postgres.process().log());
    wait_for_pins(&mut admin, &[]);
    ["postgres", "copy"].into_iter().for_each(bystander);

    let contents = "select twice(count::int), md5((select string_agg(note, '' order by kind) from parts)), \
        lo_get(4242), nextval('kinds_id_seq') from counts";
    assert_eq!(rig.connect_as("postgres", "copy").run(contents).rows(), rig.observer.run(contents).rows());
    assert!(std::fs::read_to_string(plain).unwrap().contains("ADD CONSTRAINT parts_kind_fkey"));
}
