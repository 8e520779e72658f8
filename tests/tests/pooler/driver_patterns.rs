//! The messages of drivers that are not run for real, as their manuals and users' reports describe them.

use pgshoal_tests::request::*;

use crate::support::script::{Place, Script, assert_everywhere};

#[test]
fn go_drivers() {
    assert_everywhere(&[pgx, lib_pq]);
}

/// Names come from the text, so all clients use the same ones. Its other mode describes the unnamed statement first.
fn pgx(place: &Place) {
    let name = "stmtcache_6f1ed002ab5595859014ebf0951522d9b7b8a1c4d5e6f708";
    let mut clients = [(); 2].map(|()| place.connect());
    for client in &mut clients {
        client.expect_query("-- ping", "I Z");
        client.expect(&[parse(name, "select $1::int"), describe_statement(name), sync()], "1 t T Z");
    }
    let run = |name, value| [bind("", name, &[value]), describe_portal(""), execute("", 0)].concat();
    for client in &mut clients {
        client.expect(&[run(name, "1"), run(name, "2"), sync()], "2 T D(1) C 2 T D(2) C Z");
        client.expect(&[close_statement(name), sync()], "3 Z");
        client.expect(&[parse("", "select $1::int + 1"), describe_statement(""), sync()], "1 t T Z");
    }
    for client in &mut clients {
        client.expect(&[run("", "1"), sync()], "2 T D(2) C Z");
    }
}

/// Always syncs between preparing the unnamed statement and running it. Older Diesel does the same.
fn lib_pq(place: &Place) {
    let mut clients = [(); 2].map(|()| place.connect_with("extra_float_digits", "2"));
    for (number, client) in clients.iter_mut().enumerate() {
        client.expect_query(";", "I Z");
        client.expect(
            &[parse("", &format!("select {number}, $1::int")), describe_statement(""), sync()],
            "1 t T Z",
        );
    }
    assert_eq!(clients.each_mut().map(|client| client.outcome("", &["7"])), ["0,7", "1,7"]);
}

#[test]
fn drivers_that_reset_their_connections() {
    assert_everywhere(&[npgsql, prisma]);
}

/// The reset goes out in one write with the next user's first command.
fn npgsql(place: &Place) {
    let mut client = place.connect_with("options", "-c search_path=mine -c TimeZone=Asia/Tokyo");
    let show = "select current_setting('search_path'), current_setting('TimeZone')";
    client.run("set timezone = 'America/Lima'");
    client.expect(
        &[query("DISCARD ALL"), extended(show), sync()],
        "C S(Asia/Tokyo) Z 1 2 D(mine,Asia/Tokyo) C Z",
    );

    client.prepare("_p1", show);
    let keeping_statements = "SET SESSION AUTHORIZATION DEFAULT;RESET ALL;CLOSE ALL;UNLISTEN *;\
        SELECT pg_advisory_unlock_all();DISCARD SEQUENCES;DISCARD TEMP";
    let requests = [query(keeping_statements), run_statement("_p1", &[]), sync()];
    client.expect(&requests, "C C C C T D() C C C Z 2 D(mine,Asia/Tokyo) C Z");
}

fn prisma(place: &Place) {
    let [mut client, mut stranger] = [(); 2].map(|()| place.connect());
    stranger.prepare("s0", "select 'stranger'");
    for _ in 0..2 {
        client.expect(&[query("BEGIN"), query("DEALLOCATE ALL")], "C Z(T) C Z(T)");
        client.expect(&[parse("s0", "select 'mine'"), describe_statement("s0"), sync()], "1 t T Z(T)");
        client.expect(&[run_statement("s0", &[]), sync(), query("COMMIT")], "2 D(mine) C Z(T) C Z");
        assert_eq!(stranger.outcome("s0", &[]), "stranger");
    }
}

#[test]
fn drivers_that_deallocate_by_name() {
    assert_everywhere(&[rails, pdo]);
}

/// After a migration it knows the error by its routine, and prepares again under the next name.
fn rails(place: &Place) {
    let mut client = place.connect();
    client.run("SET intervalstyle = iso_8601");
    client.run("SET SESSION timezone TO 'Asia/Tokyo'");
    let sql = "select *, interval '1 day' from items limit $1";
    client.prepare("a1", sql);
    place.connect().run("alter table items add note text; insert into items values (1, 'new')");
    let reply = client.expect(&[run_statement("a1", &["1"]), sync()], "E(0A000) Z");
    assert_eq!(reply.0[0].field('R'), "RevalidateCachedQuery");
    client.expect_query("DEALLOCATE a1", "C Z");
    client.prepare("a2", sql);
    assert_eq!(client.outcome("a2", &["1"]), "1,new,P1D");
}

fn pdo(place: &Place) {
    let mut clients = [(); 2].map(|()| place.connect());
    for name in ["pdo_stmt_00000001", "pdo_stmt_00000002"] {
        clients
            .iter_mut()
            .for_each(|client| client.prepare(name, "insert into items values ($1) returning id"));
        for (client, end) in clients.iter_mut().zip(["COMMIT", "ROLLBACK"]) {
            client.run("BEGIN");
            assert_eq!(client.outcome(name, &["7"]), "7");
            client.expect_query(&format!("DEALLOCATE {name}"), "C Z(T)");
            client.run(end);
        }
    }
    assert_eq!(clients[0].value("select count(*) from items"), "2");
}

/// In savepoint mode a Query takes the place of Sync, and is skipped if the statement fails.
#[test]
fn postgrex() {
    assert_everywhere(&[|place| {
        let mut client = place.connect();
        let name = "ecto_insert_items_0";
        let prepare =
            [close_statement(name), parse(name, "insert into items values ($1)"), describe_statement(name)];
        client.expect(&[prepare.concat(), sync()], "3 1 t n Z");
        let guarded = |value| {
            [
                query("SAVEPOINT postgrex_query"),
                run_statement(name, &[value]),
                query("RELEASE SAVEPOINT postgrex_query"),
            ]
        };
        client.run("BEGIN");
        client.expect(&guarded("1"), "C Z(T) 2 C C Z(T)");
        client.expect(&guarded("bad"), "C Z(T) E(22P02)");
        let recover = query("ROLLBACK TO SAVEPOINT postgrex_query;RELEASE SAVEPOINT postgrex_query");
        client.expect(&[sync(), recover], "Z(E) C C Z(T)");
        client.run("COMMIT");
        assert_eq!(client.outcome(name, &["2"]), "");
        assert_eq!(client.value("select sum(id) from items"), "3");
    }]);
}
