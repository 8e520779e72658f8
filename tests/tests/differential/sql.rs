//! The database, and the SQL and settings that clients choose from.

use crate::conversation::{Name, Startup};
use crate::dice::Dice;
use crate::state;

/// A migration renames one of the `things_N` to `things`, so both plays see the same OIDs. Version 0 has no table.
/// Each row of `items` notes the backend that wrote it, which shows that clients change servers.
pub(crate) const SCHEMA: &str = "
    create table items (id serial, backend int default pg_backend_pid(), client text, note text);
    create view item_view as select * from items;
    create function refuse() returns trigger language plpgsql as $$ begin raise 'too late'; end $$;
    create constraint trigger late after insert on items initially deferred
        for each row when (new.note = 'doomed') execute function refuse();

    create table things_1 as select 1::int as v;
    create table things_2 as select 7::int as v;
    create table things_3 as select 5000000000::bigint as v;
    create table things_4 as select 1::int as v, 'more'::text as w;
    create table things_5 as select 'x'::varchar(5) as v;
    create table things_6 as select 'x'::varchar(9) as v;
    create table things_7 as select 1::int as renamed;
    create table versions as select n, to_regclass('things_' || n)::oid as id from generate_series(1, 7) n;
    create procedure migrate(wanted int) language plpgsql as $$
        declare present int := (select n from versions where id = to_regclass('things'));
        begin
            if present is not null then execute 'alter table things rename to things_' || present; end if;
            if wanted > 0 then execute 'alter table things_' || wanted || ' rename to things'; end if;
        end $$;

    create schema other;
    create table other.places as select 'other'::text as name, 2 as floor;
    create table places as select 'public'::text as name;
    create role visitor;
    grant usage on schema other to visitor;
    grant all on all tables in schema public, other to visitor;
    grant all on all sequences in schema public to visitor";

pub(crate) const LAST_VERSION: usize = 7;
pub(crate) const START_AFRESH: &str = "truncate items restart identity; call migrate(1)";
pub(crate) const END_OTHER_BACKENDS: &str = "select count(pg_terminate_backend(pid)) from pg_stat_activity
    where backend_type = 'client backend' and pid <> pg_backend_pid()";
pub(crate) const COMMITTED_ROWS: &str = "select id, client, note from items order by id";
pub(crate) const CHANGES_OF_SERVER: &str = "
    select count(*) from (select backend <> lag(backend) over (partition by client order by id) as changed
        from items where client like 'client%') as pairs where changed";

/// The first 63 bytes of the last two are the same, so PostgreSQL takes them for one name.
pub(crate) const STATEMENT_NAMES: [Name; 7] = [
    "a",
    "b",
    "c",
    "d",
    "Mixed \"Case\"",
    "a_name_that_is_longer_than_the_sixty_three_bytes_that_are_compared_1",
    "a_name_that_is_longer_than_the_sixty_three_bytes_that_are_compared_2",
];

pub(crate) const SHOW_SETTINGS: &str = "select current_setting('TimeZone'), current_setting('DateStyle'), \
    current_setting('IntervalStyle'), current_setting('application_name'), current_setting('client_encoding'), \
    current_setting('standard_conforming_strings'), current_setting('default_transaction_read_only'), \
    current_setting('work_mem'), current_setting('search_path'), current_user, session_user, \
    coalesce(current_setting('app.tenant', true), ''), coalesce(current_setting('app.user', true), ''), \
    current_setting('lock_timeout'), current_setting('extra_float_digits'), current_setting('xmloption'), \
    current_setting('session_replication_role'), current_setting('default_transaction_isolation'), \
    current_setting('default_transaction_deferrable'), 'loaded ' || current_setting('auto_explain.log_format', true)";

/// Values are in the server's own spelling, which a greeting has even if no server was free to check it.
const REPORTED: [(&str, &[&str]); 7] = [
    ("TimeZone", &["Asia/Tokyo", "America/Lima", "UTC"]),
    ("DateStyle", &["German, DMY", "SQL, YMD", "ISO, MDY"]),
    ("IntervalStyle", &["sql_standard", "iso_8601"]),
    ("application_name", &["one", "it's two", ""]),
    ("client_encoding", &["LATIN1", "UTF8"]),
    ("standard_conforming_strings", &["off", "on"]),
    ("default_transaction_read_only", &["off", "off", "on"]),
];
pub(crate) const UNREPORTED: [(&str, &[&str]); 4] = [
    ("work_mem", &["5MB", "6MB"]),
    ("search_path", &["other, public", "public"]),
    ("app.tenant", &["seven", "a b\\c"]),
    ("role", &["visitor"]),
];

pub(crate) fn startup(dice: &mut Dice) -> Startup {
    let (mut parameters, mut options) = (Startup::new(), Vec::new());
    let rarity = dice.pick(&[2, 4, 50]);
    for (name, values) in REPORTED.into_iter().chain(UNREPORTED) {
        let value = dice.pick(values);
        match (dice.one_in(rarity), dice.one_in(2)) {
            (true, true) => parameters.push((name, value.to_owned())),
            (true, false) => {
                options.push(format!("-c {name}={}", value.replace('\\', r"\\").replace(' ', r"\ ")))
            }
            (false, _) => {}
        }
    }
    parameters.extend((!options.is_empty()).then(|| ("options", options.join(" "))));
    parameters
}

/// Writes one statement. Its parameters are `$1` and `$2`, and `$1` of an INSERT is the client.
pub(crate) type Topic = fn(&mut Dice) -> String;

pub(crate) const TOPICS: [(usize, Topic); 14] = [
    (6, plain),
    (6, insert),
    (5, |dice| dice.pick(&LITERALS).to_owned()),
    (8, things),
    (3, |_| SHOW_SETTINGS.to_owned()),
    (2, failing),
    (3, transaction),
    (4, set),
    (3, reset),
    (2, deallocate),
    (1, utility),
    (4, state::set),
    (1, state::pin),
    (1, state::false_alarm),
];

/// It takes its shape from another object. PostgreSQL 15 crashes when it describes such a statement whose cursor is
/// gone, so none is prepared.
pub(crate) fn is_indirect(text: &str) -> bool {
    text.starts_with("fetch") || text.starts_with("execute")
}

fn plain(dice: &mut Dice) -> String {
    if dice.one_in(20) {
        return format!("select 'long' /* {} */", "x".repeat(dice.pick(&[5_000, 17_000, 70_000])));
    }
    let texts = [
        "select 1",
        "select 'two', null",
        "select $1",
        "select $1::int + 1",
        "select length($1::text), $2::text",
        "select generate_series(1, 5)",
        "select * from places",
        "select count(*) from items",
        "select from places",
        "",
        "-- ping",
    ];
    dice.pick(&texts).to_owned()
}

fn insert(dice: &mut Dice) -> String {
    let texts = [
        "insert into items (client) values ($1)",
        "insert into items (client, note) values ($1, $2)",
        "insert into items (client, note) values ($1, current_setting('TimeZone')) returning note",
    ];
    dice.pick(&texts).to_owned()
}

/// Parse fixes what these mean. They keep clear of `things`: see [`crate::differences`].
pub(crate) const LITERALS: [&str; 7] = [
    "select timestamptz '2020-01-02 03:04'",
    "select date '01/02/03', current_setting('DateStyle')",
    "select extract(epoch from timestamptz '01/02/03 04:05'), $1::text",
    "select interval '-1 2:03:04'",
    r"select 'a\tb'",
    "select length('é')",
    "insert into items (client, note) values ($1, extract(epoch from timestamptz '2020-01-02'))",
];

fn things(dice: &mut Dice) -> String {
    let texts = [
        "select * from things",
        "select v from things",
        "select count(*) from things where v = $1",
        "select * from things where v = $1",
        "update things set v = $1 where false",
    ];
    dice.pick(&texts).to_owned()
}

pub(crate) const UNPREPARABLE: [&str; 4] =
    ["selec", "select * from missing", "select 1; select 2", "select $2::int"];

/// It fails at its commit.
pub(crate) const DOOMED: &str = "insert into items (client, note) values ($1, 'doomed')";

fn failing(dice: &mut Dice) -> String {
    let texts = ["select 1 / 0", "select 1 / (3 - n) from generate_series(1, 5) n", DOOMED];
    dice.pick(&[&texts[..], &UNPREPARABLE].concat()).to_owned()
}

pub(crate) fn transaction(dice: &mut Dice) -> String {
    let texts = [
        "begin",
        "begin",
        "begin isolation level read uncommitted",
        "set transaction isolation level read uncommitted",
        "commit",
        "commit and chain",
        "rollback",
        "savepoint s",
        "savepoint s",
        "rollback to s",
        "release s",
    ];
    dice.pick(&texts).to_owned()
}

pub(crate) fn set(dice: &mut Dice) -> String {
    let (name, values) = if dice.one_in(2) { dice.pick(&REPORTED[..2]) } else { dice.pick(&REPORTED) };
    let value = dice.pick(values).replace('\'', "''");
    match dice.between(1..=6) {
        1 => format!("set local {name} = '{value}'"),
        2 => format!("select set_config('{name}', '{value}', false)"),
        3 => format!("SET SESSION {name} TO '{}'", value.to_lowercase()),
        _ => format!("set {name} = '{value}'"),
    }
}

pub(crate) fn reset(dice: &mut Dice) -> String {
    let name = if dice.one_in(3) { dice.pick(&UNREPORTED).0 } else { dice.pick(&REPORTED).0 };
    let special = [
        "reset time zone",
        "set time zone default",
        "set time zone local",
        "set names default",
        "reset session authorization",
        "set session authorization default",
    ];
    match dice.between(1..=10) {
        1 | 2 => "reset all".to_owned(),
        3 => "discard all".to_owned(),
        4 => dice.pick(&special).to_owned(),
        5 if name != "role" => format!("set {name} to default"),
        6 if name != "role" => format!("set local {name} = DEFAULT"),
        7 => format!("/* first /* this */ */ RESET -- then\n \"{name}\""),
        _ => format!("reset {name}"),
    }
}

pub(crate) fn deallocate(dice: &mut Dice) -> String {
    let name = dice.pick(&STATEMENT_NAMES[..4]);
    match dice.between(1..=8) {
        1 => "deallocate all".to_owned(),
        2 => dice.pick(&["DEALLOCATE PREPARE ALL", "discard all"]).to_owned(),
        3 => format!("DEALLOCATE PREPARE {}", name.to_uppercase()),
        4 => format!("deallocate \"{}\"", dice.pick(&STATEMENT_NAMES).replace('"', "\"\"")),
        _ => format!("deallocate {name}"),
    }
}

fn utility(dice: &mut Dice) -> String {
    let texts = [
        "show timezone",
        "do $$ begin raise notice 'hello'; end $$",
        "copy (select generate_series(1, 3)) to stdout",
        "vacuum (truncate false) versions",
        "declare p cursor for select generate_series(1, 5)",
        "fetch 2 from p",
        "select 'deallocate a; reset all'",
    ];
    dice.pick(&texts).to_owned()
}
