use super::*;
use crate::sql::{MAX_STEPS, scan_one};

#[track_caller]
fn assert_hints(cases: &[&str], expected: &[Hint]) {
    for sql in cases {
        assert_eq!(hints_in(sql.as_bytes(), Dialect::default()), expected, "{sql}");
    }
}

#[test]
fn every_form_of_set_names_its_setting() {
    for (sql, name) in [
        ("SET Work_Mem = '1MB'", "work_mem"),
        ("set session app . \"Tenant\" to 7", "app.tenant"),
        ("SET a FROM CURRENT", "a"),
        ("SET a TO DEFAULT", "a"),
        ("RESET a", "a"),
        ("SET local.a = 1", "local.a"),
        ("SET local TO 1", "local"),
        ("SET ROLE NONE", "role"),
        ("SET ROLE U&\"r\"", "role"),
        ("SET SESSION AUTHORIZATION 'bob'", "session_authorization"),
        ("SET SCHEMA 'app'", "search_path"),
        ("SET XML OPTION DOCUMENT", "xmloption"),
        ("SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY", "default_transaction_read_only"),
        ("SELECT 1; SET a = 1; SET a = 2", "a"),
    ] {
        assert_hints(&[sql], &[setting(name)]);
    }
    let long_list = format!("SET search_path = {}z", "a, ".repeat(100));
    assert_hints(&[&long_list], &[setting("search_path")]);
}

#[test]
fn set_config_names_its_setting_by_a_literal_or_a_parameter() {
    assert_hints(
        &[
            "SELECT set_config('App.Tenant', '7', false)",
            "select pg_catalog.\"set_config\" ( /* , */ E'app.tenant'::text, f(1, 'x', true), 'f' )",
            "SELECT set_config('app.'\n'tenant', ARRAY[1, 2]::text, $1)",
            "SELECT set_config('app.tenant', '7', true AND false)",
            "SELECT set_config('local.one', set_config('app.tenant', '7', false), true)",
            "UPDATE t SET a = set_config('app.tenant', '7', false)",
            "EXPLAIN ANALYZE SELECT set_config('app.tenant', '7', false)",
        ],
        &[setting("app.tenant")],
    );
    assert_hints(
        &["SELECT set_config($12, $1, false)", "SELECT set_config($12::VARCHAR, $1::VARCHAR, $2::BOOLEAN)"],
        &[Hint::BoundSetting(12)],
    );
}

#[test]
fn a_name_that_cannot_be_read_pins() {
    let long_name = format!("SELECT set_config('a.{}', '', false)", "b".repeat(70));
    let many_dots = format!("SET {}z = 1", "a.".repeat(20));
    let deep = format!("SELECT {}''{}", "set_config('a.b', ".repeat(5), ", true)".repeat(5));
    assert_hints(
        &[
            "SELECT set_config(name, value, false) FROM wanted",
            "SELECT set_config('app.' || $1, '', false)",
            "SELECT set_config(E'app.\\x61', '', false)",
            "SELECT set_config(U&'app.\\0061', '', false)",
            "SELECT set_config($$app.a$$, '', false)",
            "SELECT set_config('app.abc'::varchar(5), '', false)",
            "SELECT set_config(is_local => false, new_value => '', setting_name => 'app.a')",
            "UPDATE pg_catalog.pg_settings SET setting = '1' WHERE name = 'work_mem'",
            "SET U&\"\\0061.b\" = 1",
            &long_name,
            &many_dots,
            &deep,
        ],
        &[sure(Pin::Setting)],
    );
    assert_hints(
        &["PREPARE p AS SELECT set_config($1, '', false)"],
        &[sure(Pin::Prepare), maybe(Pin::Setting)],
    );
    assert_hints(
        &[
            "EXPLAIN ANALYZE SELECT set_config(name, '', false) FROM wanted",
            "CREATE TABLE done AS SELECT set_config(name, '', false) FROM wanted",
        ],
        &[maybe(Pin::Setting)],
    );
}

#[test]
fn what_ends_with_its_transaction_gives_no_hint() {
    assert_hints(
        &[
            "SET LOCAL a = 1",
            "SET LOCAL ROLE r",
            "SET TRANSACTION READ ONLY",
            "SET CONSTRAINTS ALL DEFERRED",
            "SELECT set_config('a.b', $1, true)",
            "SELECT set_config(name, 'off', 'on'::bool)",
            "SELECT pg_advisory_xact_lock(1), pg_try_advisory_xact_lock_shared(1)",
            "CREATE TEMP TABLE t (a int) ON COMMIT DROP",
            "DECLARE c CURSOR WITHOUT HOLD FOR WITH hold AS (SELECT 1) TABLE hold",
            "PREPARE TRANSACTION 'x'",
        ],
        &[],
    );
}

#[test]
fn the_same_words_elsewhere_give_no_hint() {
    assert_hints(
        &[
            "SELECT 'set_config(a, b, false)', $$; LISTEN a; $$ -- pg_advisory_lock(1)",
            "SELECT temp, set_config, pg_advisory_lock, my_set_config(a, b, false) FROM temporary",
            "SELECT * FROM pg_settings",
            "UPDATE t SET role = 1, listen = (SELECT setting FROM pg_settings)",
            "INSERT INTO temp DEFAULT VALUES",
            "ALTER ROLE r SET work_mem = '1MB'",
            "GRANT EXECUTE ON FUNCTION set_config(text, text, boolean) TO r",
            "CREATE FUNCTION f() RETURNS void BEGIN ATOMIC SELECT 1; SELECT set_config(a, b, false); END",
            "CREATE VIEW v AS SELECT set_config(a, b, false) FROM t",
            "NOTIFY a",
        ],
        &[],
    );
}

#[test]
fn each_kind_of_pin_is_seen() {
    assert_hints(
        &[
            "SELECT pg_advisory_lock(1)",
            "(SELECT pg_catalog.PG_TRY_ADVISORY_LOCK_SHARED (1, 2))",
            "WITH l AS (SELECT \"pg_try_advisory_lock\"($1)) TABLE l",
            "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; END; SELECT pg_advisory_lock(1)",
            "CREATE PROCEDURE p() BEGIN ATOMIC END; SELECT pg_advisory_lock(1)",
        ],
        &[sure(Pin::AdvisoryLock)],
    );
    assert_hints(
        &[
            "CREATE TEMP TABLE t ()",
            "create or replace temporary view v as select 1",
            "CREATE GLOBAL TEMP SEQUENCE s",
            "CREATE TEMP TABLE t () ON COMMIT DELETE ROWS",
            "CREATE TABLE IF NOT EXISTS pg_temp.t ()",
            "SELECT 1 INTO TEMP t",
            "SELECT 1 INTO TEMPORARY TABLE t",
        ],
        &[sure(Pin::Temporary)],
    );
    assert_hints(&["DECLARE \"c\" NO SCROLL CURSOR WITH HOLD FOR SELECT 1"], &[sure(Pin::Cursor)]);
    assert_hints(&["PREPARE p AS SELECT 1", "prepare transaction (int) AS SELECT $1"], &[sure(Pin::Prepare)]);
    assert_hints(&["LOAD 'auto_explain'", "SELECT 1; load $$x$$"], &[sure(Pin::Load)]);
    assert_hints(&["SELECT pg_advisory_unlock(1)", "SELECT pg_advisory_unlock_all()"], &[Hint::Unlock]);
}

#[test]
fn what_may_not_run_is_no_ground_for_a_refusal() {
    assert_hints(
        &["EXPLAIN SELECT pg_advisory_lock(1)", "CREATE VIEW v AS SELECT pg_advisory_lock(1)"],
        &[maybe(Pin::AdvisoryLock)],
    );
    assert_hints(
        &["SELECT * FROM pg_temp.t", "SELECT 1 INTO temp FROM t", "EXPLAIN CREATE TEMP TABLE t AS SELECT 1"],
        &[maybe(Pin::Temporary)],
    );
    assert_hints(&["LISTEN U&\"\\0061\""], &[maybe(Pin::Listen)]);
}

#[test]
fn channels_keep_their_order_and_are_named_as_the_server_names_them() {
    let unlisten = |name: &str| Hint::Unlisten(Some(name.as_bytes().into()));
    assert_hints(
        &["LISTEN Jobs; UNLISTEN \"A\"\"b\"; listen jobs; UNLISTEN *;"],
        &[listen("jobs"), unlisten("A\"b"), listen("jobs"), Hint::Unlisten(None)],
    );
    assert_hints(&[&format!("LISTEN {}", "é".repeat(40))], &[listen("é".repeat(31))]);
    assert_eq!(hints_in(b"LISTEN A\xe0A", Dialect::new(b"SJIS", b"on")), [listen(b"a\xe0A")]);
    assert_eq!(hints_in(b"LISTEN a\xe0;", Dialect::new(b"JOHAB", b"on")), [listen(b"a\xe0;")]);
}

#[test]
fn a_parse_has_the_hints_of_its_statement() {
    for (sql, hint) in [("SET a = 1;", setting("a")), ("; LISTEN a", listen("a"))] {
        let steps = scan_one(sql.as_bytes(), Dialect::default());
        assert_eq!(steps, [Step { ordinal: 0, effect: Effect::Hint(hint) }]);
    }
}

#[test]
fn a_text_with_too_many_hints_pins() {
    let sql: String = (0..2 * MAX_STEPS).map(|number| format!("SET a.b{number} = 1;")).collect();
    let hints = hints_in(sql.as_bytes(), Dialect::default());
    assert_eq!((hints.len(), hints.last()), (MAX_STEPS + 1, Some(&maybe(Pin::Setting))));
}
