//! `password_file` and `password_command`.

use std::fs;

use pgshoal_tests::{Client, Login, Pooler, Postgres, Signal, wait_for, wait_until};

use super::{ADMITTED, assert_not_logged, attempt};

fn server() -> Postgres {
    let postgres = Postgres::builder().hba("host all app all scram-sha-256").start();
    postgres.connect().run("create role app login password 'token-1'");
    postgres
}

/// Each database has the command `sh NAME` in the pooler's folder, and `file` reads `token` there.
fn start(postgres: &Postgres, scripts: &[(&str, &str)]) -> Pooler {
    let mut pooler = Pooler::builder(postgres).set("verbose", 2);
    let token = pooler.site().write("token", "\u{feff}token-1\r\n");
    for (name, script) in scripts {
        let folder = pooler.site().dir().display().to_string();
        pooler.site().write(name, script);
        pooler = pooler
            .database(name, &format!("dbname=postgres user=app password_command='cd {folder}; . ./{name}'"));
    }
    pooler.database("file", &format!("dbname=postgres user=app password_file={}", token.display())).start()
}

fn read(pooler: &Pooler, name: &str) -> String {
    fs::read_to_string(pooler.site().dir().join(name)).unwrap_or_default()
}

fn has_ended(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

#[test]
fn a_rotated_password_is_fetched_again_before_any_client_fails() {
    let postgres = server();
    let script = r#"echo "$PGHOST $PGPORT $PGUSER $PGDATABASE" >>runs; ls -l /proc/$$/fd >open; cat token"#;
    let pooler = start(&postgres, &[("command", script)]);
    // In session mode each of these needs a new server connection.
    let mut clients = Vec::new();
    let mut connect_to_both = || {
        for database in ["file", "command"] {
            let mut client = Login::new("postgres", database).connect(&pooler.address());
            assert_eq!(client.value("select current_user"), "app");
            clients.push(client);
        }
    };
    connect_to_both();
    connect_to_both();
    let run = format!("127.0.0.1 {} app postgres\n", postgres.port());
    assert_eq!(read(&pooler, "runs"), run);

    // A password that is refused just after its fetch is not fetched again.
    postgres.connect().run("alter role app password 'token-2'; select pg_sleep(0.3)");
    pooler.site().write("token", "token-2\n");
    connect_to_both();
    assert_eq!(read(&pooler, "runs"), run.repeat(2));
    let open = read(&pooler, "open");
    assert!(open.contains("pipe:") && !open.contains("socket:") && !open.contains("anon_inode"), "{open}");
    assert_not_logged(&pooler, &["token-"]);
}

#[test]
fn a_command_that_fails_or_hangs_fails_only_its_database() {
    let postgres = server();
    let hanging = "cat token; sleep 600 & echo $! >$PGDATABASE.$$; mv $PGDATABASE.$$ child; wait";
    let scripts = [
        ("failing", "echo the session has expired >&2; exit 3"),
        ("talking", "cat token; cat token >&2; exit 4"),
        ("hanging", hanging),
        ("left", &hanging.replace("child", "last")),
    ];
    let mut pooler = start(&postgres, &scripts);
    let hang = |database, pid_file| {
        let mut client = Client::open(&pooler.address());
        client.send(&Login::new("postgres", database).startup_packet());
        let pid =
            wait_for("the command starts", || read(&pooler, pid_file).strip_suffix('\n').map(String::from));
        (client, pid)
    };
    let (mut waiting, child) = hang("hanging", "child");
    assert_eq!(attempt(&pooler, "file", "postgres", ""), ADMITTED);
    for database in ["failing", "talking"] {
        let error = Login::new("postgres", database).try_connect(&pooler.address()).unwrap_err();
        assert!(!error.message.contains("token-") && !error.message.contains("expired"), "{error:?}");
    }
    pooler.wait_for_log("the session has expired");
    pooler.wait_for_log("ended with exit status: 4");

    assert!(waiting.read_to_end().error().is_some());
    pooler.wait_for_log("was killed after 10 s");
    wait_until("the command's child ends", || has_ended(&child));
    assert_not_logged(&pooler, &["token-"]);

    let (_waiting, child) = hang("left", "last");
    pooler.signal(Signal::QUIT);
    assert!(pooler.wait_for_exit().success());
    wait_until("the command's child ends with the pooler", || has_ended(&child));
}
