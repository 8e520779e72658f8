//! Startup settings that `set_config` cannot make, and switches in `options`.

use pgshoal_tests::{Address, Diagnostic, Login};

use crate::support::{BACKEND_PID, Rig, assert_fatal, superuser};

/// Every setting that is not as it is without `login`'s parameters, and who the client is.
fn outcome(login: &Login, address: &Address) -> Result<Vec<Vec<String>>, Diagnostic> {
    let sql = "select name, setting from pg_settings where source in ('client', 'session') \
               and setting <> boot_val union select current_user, session_user order by 1";
    login.try_connect(address).map(|mut client| client.run(sql).rows())
}

#[track_caller]
fn assert_as_postgres(rig: &Rig, login: &Login) {
    let outcomes = [rig.postgres.address(), rig.pooler.address()].map(|address| outcome(login, &address));
    let [direct, pooled] = outcomes.map(|outcome| outcome.map_err(|error| (error.severity, error.code)));
    assert_eq!(pooled, direct, "{login:?}");
}

#[test]
fn every_setting_that_postgres_takes_only_at_connect_applies_to_its_client_alone() {
    let mut rig = Rig::pool_of_one();
    let names =
        rig.observer.run("select name from pg_settings where context like '%backend'").rows().concat();
    assert!(names.len() >= 6);
    let mut stranger = rig.connect();
    for name in names {
        let show = format!("show {name}");
        let expected = superuser().parameter(&name, "1").connect(&rig.postgres.address()).value(&show);
        assert_ne!(expected, rig.observer.value(&show));
        let mut client = rig.connect_with(&name, "1");
        assert_eq!(stranger.value(&show), rig.observer.value(&show));
        assert_eq!(client.value(&show), expected);
    }
}

#[test]
fn clients_with_the_same_connect_time_settings_share_servers_and_keep_their_other_settings() {
    let rig = Rig::start(|pooler| pooler.set("default_pool_size", 2).set("workers", 1));
    let options = ["-P -c log_disconnections=on -S 100", "--log-disconnections=on -S 200 -P"];
    let [mut first, mut second] = options.map(|options| rig.connect_with("options", options));
    assert_eq!(first.value(BACKEND_PID), second.value(BACKEND_PID));
    assert_eq!([first.value("show work_mem"), second.value("show work_mem")], ["100kB", "200kB"]);
    assert_ne!(rig.connect().value(BACKEND_PID), first.value(BACKEND_PID));
}

#[test]
fn variants_share_the_pool_size() {
    let mut rig = Rig::limited(2, |pooler| pooler);
    let app = Login::new("app", "postgres");
    let logins = ["100", "200", "300"].map(|size| app.clone().parameter("temp_buffers", size));
    let mut clients: Vec<_> =
        logins.iter().chain([&app]).map(|login| login.connect(&rig.pooler.address())).collect();
    std::thread::scope(|scope| {
        for (client, expected) in clients.iter_mut().zip(["800kB", "1600kB", "2400kB", "8MB"]) {
            scope
                .spawn(move || (0..20).for_each(|_| assert_eq!(client.value("show temp_buffers"), expected)));
        }
    });
    rig.assert_never_over_limit();
}

#[test]
fn a_refused_connect_time_setting_fails_its_client_alone() {
    let rig = Rig::limited(1, |pooler| pooler);
    let mut ordinary = rig.connect_as("app", "postgres");
    let login = Login::new("app", "postgres").parameter("log_connections", "on");
    assert_fatal(&login.attempt(&rig.pooler.address()).1, "42501");
    assert_eq!(ordinary.value("select 1"), "1");
}

#[test]
fn an_ignored_connect_time_setting_needs_no_server_of_its_own() {
    let rig = Rig::start(|pooler| pooler.set("ignore_startup_parameters", "temp_buffers"));
    assert_eq!(rig.connect_with("temp_buffers", "100").value(BACKEND_PID), rig.connect().value(BACKEND_PID));
}

#[test]
fn settings_that_set_config_treats_otherwise_act_as_in_a_startup_packet() {
    let rig = Rig::start(|pooler| pooler.set("default_pool_size", 10));
    rig.connect().run("create temp table freezes_temp_buffers as select 1");
    let settings = [
        ("temp_buffers", "200"),
        ("temp_tablespaces", "missing"),
        ("session_authorization", "pg_monitor"),
        ("role", "pg_read_all_settings"),
        ("role", "missing"),
        ("session_preload_libraries", "missing"),
        ("local_preload_libraries", "missing"),
        ("transaction_isolation", "serializable"),
        ("transaction_deferrable", "on"),
        ("transaction_read_only", "on"),
    ];
    for (name, value) in settings {
        assert_as_postgres(&rig, &superuser().parameter(name, value));
    }
}

#[test]
fn switches_in_options_mean_what_they_mean_to_postgres() {
    let rig = Rig::start(|pooler| pooler.set("default_pool_size", 3));
    let accepted = "-e|-S 64|-S64 -c work_mem=99|-ec geqo=off|-d 0|-d2|-d 5|-s|-tpa -tpl -te|-O -P -W 1\
                    |-fb -fh -fi -fm -fn -fo -fs -ft|-b -C x -D x -E -j -n -r x -T -v 1 --";
    let refused = "-B 99|-F|-h x|-i|-k x|-l|-N 9|-p 9|-d 6|-d|-fx|-tp|-x|-|-- x|x|-S x|-c a";
    for (list, is_accepted) in [(accepted, true), (refused, false)] {
        for options in list.split('|') {
            let login = superuser().parameter("options", options);
            assert_eq!(login.try_connect(&rig.postgres.address()).is_ok(), is_accepted, "{options}");
            assert_as_postgres(&rig, &login);
        }
    }
    for (earlier, later) in [("-e", "SQL"), ("--datestyle=german", "ISO"), ("--datestyle=sql,us", "ymd")] {
        assert_as_postgres(&rig, &superuser().parameter("options", earlier).parameter("DateStyle", later));
    }
}
