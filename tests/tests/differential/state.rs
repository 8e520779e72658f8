//! The SQL that leaves something in a session, and the SQL that shows it.

use crate::dice::Dice;
use crate::sql;

/// No client has these at startup, so `set_config(name, NULL, ..)` means the same both ways. Only a superuser may
/// set the last.
const SET_ONLY: [(&str, &[&str]); 4] = [
    ("app.user", &["Ann", "it's \"Bob\", $x", ""]),
    ("lock_timeout", &["1h", "77min"]),
    ("extra_float_digits", &["0", "3"]),
    ("session_replication_role", &["local"]),
];

pub(crate) const BOUND_NAME: &str = "select set_config($1, $2, false)";
pub(crate) const BOUND_VALUE: &str = "select pg_catalog.SET_CONFIG('app.user', $1::text, false)";
pub(crate) const COMPUTED_NAME: &str = "select set_config('app.' || 'user', 'computed', false)";
pub(crate) const TRY_LOCK: &str = "select pg_try_advisory_lock(1)";
pub(crate) const READ_TEMPORARY: &str = "select n + 0 from scratch";

pub(crate) fn name_and_value(dice: &mut Dice) -> (&'static str, &'static str) {
    let (name, values) = dice.pick(&[sql::UNREPORTED, SET_ONLY].concat());
    (name, dice.pick(values))
}

/// Changes a setting that the server does not report, or one that has a syntax of its own.
pub(crate) fn set(dice: &mut Dice) -> String {
    let (name, value) = name_and_value(dice);
    let (quoted, value) = (name.replace("user", "\"user\""), value.replace('\'', "''"));
    let identities = [
        "set role visitor",
        "SET ROLE NONE",
        "set local role visitor",
        "reset role",
        "set session authorization visitor",
        "set session session authorization 'visitor'",
        "set local session authorization visitor",
        "reset session authorization",
    ];
    let modes =
        ["isolation level read uncommitted", "isolation level read committed, read write", "deferrable"];
    let special = [
        "set session characteristics as transaction read only",
        "set schema 'other'",
        "set search_path to other, public",
        "set xml option document",
        "set work_mem from current",
        "set time zone 'Asia/Tokyo'",
        "select set_config('app.user', set_config('app.tenant', 'inner', false), false)",
        "do $$ begin perform set_config('app.user', 'in a block', false); set lock_timeout = '1h'; end $$",
        "select set_config('app.user', 'for no row', false) where false",
    ];
    match dice.between(1..=16) {
        1..=3 => dice.pick(&identities).to_owned(),
        4 => format!("set session characteristics as transaction {}", dice.pick(&modes)),
        5 | 6 => dice.pick(&special).to_owned(),
        7 => format!("set local {quoted} = '{value}'"),
        8 => format!("select set_config('{name}', '{value}', true)"),
        9 => format!("select set_config('{}', E'{value}', false)", name.to_uppercase()),
        10 => BOUND_NAME.to_owned(),
        11 => BOUND_VALUE.to_owned(),
        12 if dice.one_in(2) => format!("select set_config('{}', null, false)", dice.pick(&SET_ONLY).0),
        12 => format!("reset {quoted}"),
        13 => format!("SET SESSION {} TO '{value}'", name.replace("app.user", "App.\"User\"")),
        _ => format!("set {quoted} = '{value}'"),
    }
}

const CHANNELS: [&str; 4] = ["news", "news", "NEWS", "\"Other \"\"news\"\"\""];

pub(crate) fn listen(dice: &mut Dice) -> String {
    match dice.between(1..=8) {
        1 => "unlisten *".to_owned(),
        2 | 3 => format!("UNLISTEN {}", dice.pick(&CHANNELS)),
        _ => format!("listen {}", dice.pick(&CHANNELS)),
    }
}

pub(crate) fn notify(dice: &mut Dice) -> String {
    match dice.between(1..=4) {
        1 => "select pg_notify('news', n::text) from generate_series(1, 3) n".to_owned(),
        _ => format!("notify {}, '{}'", dice.pick(&CHANNELS), dice.between(10..=9999)),
    }
}

/// What makes, uses and ends each kind of pin. No lock is waited for: a key is shared, or the backend's own.
pub(crate) const PINS: [[&[&str]; 3]; 4] = [
    [
        &[
            TRY_LOCK,
            "select pg_advisory_lock(pg_backend_pid())",
            "select pg_catalog.pg_advisory_lock_shared(2)",
            "do $$ begin perform pg_advisory_lock_shared(2); end $$",
        ],
        &[TRY_LOCK, "select pg_try_advisory_xact_lock(1)"],
        &[
            "select pg_advisory_unlock(1)",
            "select pg_advisory_unlock_shared(2)",
            "select pg_advisory_unlock_all()",
        ],
    ],
    [
        &[
            "create temp table scratch as select 1 as n",
            "select 2 as n into temporary scratch",
            "create table pg_temp.scratch (n int)",
            "create or replace temp view scratch as select 3 as n",
            "create temp table scratch (n int) on commit drop",
            "create function pg_temp.four() returns int return 4",
        ],
        &[READ_TEMPORARY, READ_TEMPORARY, "insert into scratch values (5)"],
        &["drop table scratch", "discard temp"],
    ],
    [
        &[
            "declare held cursor with hold for select generate_series(1, 99)",
            "DECLARE held NO SCROLL CURSOR WITH /* a */ HOLD FOR SELECT generate_series(1, 99)",
        ],
        &["fetch 2 from held"],
        &["close held", "close all"],
    ],
    [
        &["prepare q as select 'prepared'", "prepare q as select set_config('app.user', 'executed', false)"],
        &["execute q"],
        &["deallocate q", "deallocate all"],
    ],
];

/// Only `DISCARD ALL` ends the first of these pins, and only leaving the second.
pub(crate) const LASTING_PINS: [&str; 2] = [COMPUTED_NAME, "load 'auto_explain'"];

pub(crate) fn pin(dice: &mut Dice) -> String {
    let [makers, users, enders] = dice.pick(&PINS);
    let texts = dice.pick(&[makers, makers, users, users, enders]);
    dice.pick(texts).to_owned()
}

/// Words that look like state, and are none.
pub(crate) fn false_alarm(dice: &mut Dice) -> String {
    let texts = [
        "select 'set role visitor; listen news', $$pg_advisory_lock(1)$$",
        "select 1 as temp /* ; create temp table scratch () */",
        "select 1 as set_config, 2 as \"pg_advisory_lock\"",
        "discard plans",
        "discard sequences",
    ];
    dice.pick(&texts).to_owned()
}

/// A column for each kind in [`PINS`].
pub(crate) const SHOW_PINS: &str = "select
    exists (select from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()),
    exists (select from pg_class where relnamespace = pg_my_temp_schema())
        or exists (select from pg_proc where pronamespace = pg_my_temp_schema() and proname = 'four'),
    exists (select from pg_cursors where is_holdable),
    exists (select from pg_prepared_statements where from_sql)";

pub(crate) const ADVISORY_LOCKS: &str = "select count(*) from pg_locks where locktype = 'advisory'";
