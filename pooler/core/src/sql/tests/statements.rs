use super::*;
use crate::sql::{MAX_STEPS, has_literals, is_counted};

#[test]
fn every_form_of_reset_names_its_setting() {
    for (sql, effect) in [
        ("RESET Work_Mem", reset("work_mem")),
        (" reset\"TimeZone\" ; ", reset("timezone")),
        ("RESET app . \"Tenant\".id", reset("app.tenant.id")),
        ("RESET TIME ZONE", reset("timezone")),
        ("RESET ROLE", reset("role")),
        ("RESET SESSION AUTHORIZATION", reset("session_authorization")),
        ("RESET TRANSACTION ISOLATION LEVEL", reset("transaction_isolation")),
        ("RESET \"all\"", reset("all")),
        ("RESET ALL", Effect::ResetAll),
        ("/* a */ discard -- b\n all;;", Effect::DiscardAll),
        ("SET a=DEFAULT", reset("a")),
        ("SET a TO DEFAULT -- why", reset("a")),
        ("SET a TO DEFAULT /* why */;", reset("a")),
        ("SET a TO DEFAULT\x0b", reset("a")),
        ("SET SESSION a.b TO DEFAULT", reset("a.b")),
        ("SET LOCAL a TO DEFAULT", local_reset("a")),
        ("SET local.a TO DEFAULT", reset("local.a")),
        ("SET LOCAL session.a TO DEFAULT", local_reset("session.a")),
        ("SET constraints.a TO DEFAULT", reset("constraints.a")),
        ("SET ROLE TO DEFAULT", reset("role")),
        ("SET TIME ZONE LOCAL", reset("timezone")),
        ("SET LOCAL TIME ZONE DEFAULT", local_reset("timezone")),
        ("SET NAMES", reset("client_encoding")),
        ("SET NAMES DEFAULT", reset("client_encoding")),
        ("SET SESSION AUTHORIZATION DEFAULT", reset("session_authorization")),
        ("SET SESSION SESSION AUTHORIZATION DEFAULT", reset("session_authorization")),
        ("SET LOCAL SESSION AUTHORIZATION DEFAULT", local_reset("session_authorization")),
    ] {
        assert_eq!(steps(sql), [(0, effect)], "{sql}");
    }
}

#[test]
fn a_set_is_listed_only_behind_a_reset() {
    let long_list = format!("SET search_path = {}z", "a, ".repeat(100));
    for (sql, name) in [
        ("SET a = 'default'", "a"),
        ("SET a = \"default\"", "a"),
        ("SET SESSION A.b TO -1", "a.b"),
        ("SET a FROM CURRENT", "a"),
        (&long_list, "search_path"),
        ("SET TIME ZONE 'local'", "timezone"),
        ("SET TIME ZONE INTERVAL '1' HOUR", "timezone"),
        ("SET NAMES 'SJIS'", "client_encoding"),
        ("SET SCHEMA 'a'", "search_path"),
        ("SET ROLE NONE", "role"),
        ("SET SESSION AUTHORIZATION alice", "session_authorization"),
        ("SET XML OPTION DOCUMENT", "xmloption"),
        ("SET SESSION CHARACTERISTICS AS TRANSACTION READ WRITE", "default_transaction_read_only"),
    ] {
        assert_eq!(steps(sql), [], "{sql}");
        assert_eq!(steps(&format!("DEALLOCATE ALL; {sql}")), [(0, Effect::DeallocateAll)], "{sql}");
        assert_eq!(steps(&format!("RESET ALL; {sql}")), [(0, Effect::ResetAll), (1, set(name))], "{sql}");
    }
}

#[test]
fn session_characteristics_set_one_setting_for_each_mode() {
    let sql =
        "RESET a; SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL READ COMMITTED, NOT DEFERRABLE";
    let (isolation, deferrable) =
        (set("default_transaction_isolation"), set("default_transaction_deferrable"));
    assert_eq!(steps(sql), [(0, reset("a")), (1, isolation), (1, deferrable)]);
}

#[test]
fn deallocate_spells_its_name_as_the_server_does() {
    let x = |count| "x".repeat(count);
    for (sql, effect) in [
        ("DEALLOCATE _Pg3_0$".to_owned(), deallocate("_pg3_0$")),
        ("DEALLOCATE PREPARE \"A \"\";b\"".to_owned(), deallocate("A \";b")),
        ("DEALLOCATE prepare".to_owned(), deallocate("prepare")),
        ("DEALLOCATE \"all\"".to_owned(), deallocate("all")),
        ("DEALLOCATE ÉA".to_owned(), deallocate("Éa")),
        ("DEALLOCATE PREPARE ALL".to_owned(), Effect::DeallocateAll),
        (format!("DEALLOCATE {}", x(200)), deallocate(x(63))),
        (format!("DEALLOCATE \"{}é\"", x(62)), deallocate(x(62))),
        (format!("DEALLOCATE {}éé", x(61)), deallocate(x(61) + "é")),
    ] {
        assert_eq!(steps(&sql), [(0, effect)], "{sql}");
    }
}

#[test]
fn ordinals_count_the_statements_whose_tags_are_counted() {
    let endless_name = format!("RESET {}a", "a.".repeat(100));
    for (sql, tag) in [
        ("SET LOCAL a.b = 1", "SET"),
        ("SET TRANSACTION READ ONLY", "SET"),
        ("SET TRANSACTION SNAPSHOT '1'", "SET"),
        ("SET constraints.a = 1", "SET"),
        ("SET CONSTRAINTS ALL DEFERRED", "SET CONSTRAINTS"),
        ("SET CONSTRAINTS a.b IMMEDIATE", "SET CONSTRAINTS"),
        ("RESET U&\"a\"", "RESET"),
        (&endless_name, "RESET"),
        ("DEALLOCATE U&\"a\"", "DEALLOCATE"),
        ("DISCARD PLANS", "DISCARD PLANS"),
        ("UPDATE t SET a = DEFAULT", "UPDATE 1"),
        ("ALTER ROLE a RESET ALL", "ALTER ROLE"),
        ("CREATE RULE r AS ON INSERT TO t DO (NOTIFY a; UPDATE u SET a = DEFAULT)", "CREATE RULE"),
        ("", ""),
    ] {
        let ordinal = is_counted(tag.as_bytes()).into();
        assert_eq!(steps(&format!("{sql}; RESET z")), [(ordinal, reset("z"))], "{sql}");
    }
    assert!(is_counted(b"DEALLOCATE ALL") && is_counted(b"DISCARD ALL"));
}

#[test]
fn what_ends_with_the_transaction_is_no_set() {
    let sql = "RESET a; SET LOCAL a = 1; SET LOCAL ROLE b; SET TRANSACTION READ ONLY; SET a = 2";
    assert_eq!(steps(sql), [(0, reset("a")), (4, set("a"))]);
}

#[test]
fn steps_past_the_limit_are_left_out() {
    let steps = steps(&"DEALLOCATE a;".repeat(MAX_STEPS + 5));
    assert_eq!((steps.len(), steps.last()), (MAX_STEPS, Some(&(MAX_STEPS as u32 - 1, deallocate("a")))));
}

#[test]
fn a_nul_ends_the_text() {
    for size in [1, 100] {
        let steps = in_pieces(b"RESET a\0b; RESET c", Dialect::default(), &[size]);
        assert_eq!(steps, [Step { ordinal: 0, effect: reset("a") }]);
    }
}

#[test]
fn ordinary_statements_allocate_nothing() {
    for sql in [
        "SELECT 1;",
        "BEGIN",
        "SET LOCAL a = 1",
        "/* a */ SET LOCAL a = 'b-c'",
        "BEGIN; SELECT ';', $a$;$a$; END",
    ] {
        let counted =
            allocation_counter::measure(|| assert_eq!(scan(sql.as_bytes(), Dialect::default()), []));
        assert_eq!(counted.count_total, 0, "{sql}");
    }
}

#[test]
fn only_queries_with_strings_or_other_than_ascii_have_literals() {
    for (sql, expected) in [
        ("SELECT '1 day'::interval", true),
        ("/* a */ ((select'a'))", true),
        ("WITH a AS (SELECT $$b$$) TABLE a", true),
        ("insert into t values (E'a')", true),
        ("TABLE é", true),
        ("SELECT $1, a$b$, \"it's\" /* 'a' */ -- 'b'", false),
        ("SET a = 'é'", false),
        ("selected 'a'", false),
        ("\"select\" 'a'", false),
        ("", false),
    ] {
        assert_eq!(has_literals(sql.as_bytes(), Dialect::default()), expected, "{sql}");
    }
}
