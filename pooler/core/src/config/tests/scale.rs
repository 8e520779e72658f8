//! Ten times the entries cost ten times as much. Allocated bytes stand in for time, which a test cannot trust.

use super::reader;
use crate::config::{Config, Facts, Overrides, ini_to_toml};

fn bytes_for(count: usize) -> u64 {
    let lines = |line: fn(usize) -> String| (0..count).map(line).collect::<String>();
    let ini = format!(
        "[pgbouncer]\nauth_file = users\nmax_db_connections = 2\nmax_user_connections = 1\n\
         max_server_connections = 1\n[databases]\n{}[users]\n{}",
        lines(|index| format!("d{index} = host=h{index} pool_size={index}\n")),
        lines(|index| format!("u{index} = max_user_connections={index}\n")),
    );
    let users = lines(|index| format!("\"u{index}\" \"password\"\n"));
    let variables = (0..count).map(|index| (format!("PGSHOAL_DATABASES__D{index}__PORT"), "7".to_owned()));
    let cost = allocation_counter::measure(|| {
        let overrides = Overrides::new(&[], variables).unwrap();
        let toml = ini_to_toml("t.ini", &mut reader(&[("t.ini", ini.as_bytes())])).unwrap();
        let files = [("t.ini", ini.as_bytes()), ("t.toml", toml.as_bytes()), ("users", users.as_bytes())];
        let [first, second] =
            ["t.ini", "t.toml"].map(|path| Config::load_with(path, &overrides, &mut reader(&files)).unwrap());
        let config = first.config.succeed(second).config;
        assert_eq!((config.databases.len(), config.users.len()), (count, count));
        assert_eq!(config.advice(Facts { descriptors: None, workers: 1 }).len(), 3);
    });
    cost.bytes_total
}

#[test]
fn loading_is_linear() {
    let (small, large) = (bytes_for(300), bytes_for(3000));
    assert!(large < 12 * small, "{small} bytes, then {large}");
}
