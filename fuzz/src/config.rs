//! The first byte picks a form. The rest is a configuration in that form, or a password inside one.

use std::io;

use pgshoal_core::config::{Config, ConfigError, Facts, Loaded, Overrides, Secret, ini_to_toml};

use crate::secrets::{CANARY, SCRAM_EXAMPLE, assert_printable, password_from, spells_canary};

#[derive(Clone, Copy)]
enum Form {
    Ini,
    Toml,
    /// The file's name does not tell its format.
    Guessed,
    Url,
    Password,
    /// Lines for `--set`.
    Arguments,
    /// Lines of `NAME=value`.
    Environment,
    /// `key=value`, for the console's `SET`.
    Set,
}

const FORMS: [Form; 8] = [
    Form::Ini,
    Form::Toml,
    Form::Guessed,
    Form::Url,
    Form::Password,
    Form::Arguments,
    Form::Environment,
    Form::Set,
];
/// What follows this byte is the file that `%include more` reads.
const NEXT_FILE: u8 = 0x1c;

pub fn run(input: &[u8]) {
    let Some((&form, text)) = input.split_first().filter(|_| !spells_canary(input)) else { return };
    match FORMS[usize::from(form) % FORMS.len()] {
        Form::Ini => {
            if let Some(config) = load("main.ini", text) {
                let toml = ini_to_toml("main.ini", &mut reader(text)).expect("an ini that loads converts");
                // Its rules may be in the second file.
                let mut others = reader(text);
                drop(others("main.ini"));
                let mut main = Some(toml.into_bytes());
                let read = &mut |path: &str| main.take().map_or_else(|| others(path), Ok);
                assert_eq!(judge(Config::load("main.toml", read)), Some(config));
            }
        }
        Form::Toml => drop(load("main.toml", text)),
        Form::Guessed => {
            if let Some(guessed) = load("main", text) {
                let named = ["main.ini", "main.toml"].map(|name| load(name, text));
                assert!(named.contains(&Some(guessed)), "neither format gives this");
            }
        }
        Form::Url => {
            for (password, trust) in [(Some(CANARY), false), (None, true)] {
                judge(Config::from_upstream(&String::from_utf8_lossy(text), password, trust));
            }
        }
        Form::Password => check_password(&password_from(text)),
        Form::Arguments => {
            let set: Vec<_> = String::from_utf8_lossy(text).lines().map(String::from).collect();
            load_overrides(&set, []);
        }
        Form::Environment => {
            let text = String::from_utf8_lossy(text);
            load_overrides(&[], text.lines().filter_map(|line| line.split_once('=')));
        }
        Form::Set => {
            let text = String::from_utf8_lossy(text);
            let Some((key, value)) = text.split_once('=') else { return };
            let running = load("main.ini", b"[databases]\ndb = host=h").expect("it is valid");
            if let Some(config) = judge(running.with_setting(key, value, &mut other_file)) {
                let next = running.succeed(Loaded { config: config.clone(), warnings: Vec::new() });
                assert_eq!(next, Loaded { config, warnings: Vec::new() }, "SET changed what needs a restart");
            }
        }
    }
}

/// Pasted as it is, a password may be refused but is never quoted. Escaped, it arrives unchanged.
fn check_password(password: &str) {
    let ini = |value: &str| load("main.ini", format!("[databases]\ndb = user=u password={value}").as_bytes());
    let toml = |value: &str| {
        load("main.toml", format!("[databases.db]\nuser = 'u'\npassword = \"{value}\"").as_bytes())
    };
    let url = |value: &str| judge(Config::from_upstream(&format!("postgres://u:{value}@h/db"), None, false));
    ini(password);
    ini(&format!("'{password}'"));
    toml(password);
    url(password);
    judge(Config::from_upstream(&format!("postgres://u@h/db?password={password}"), None, false));
    load_overrides(&[format!("databases.db=user=u password={password}")], []);

    if password.len() > usize::from(u16::MAX) {
        return;
    }
    for config in [
        ini(&format!("'{}'", password.replace('\'', "''"))),
        toml(&password.chars().map(|c| format!("\\U{:08x}", u32::from(c))).collect::<String>()),
        url(&password.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>()),
        load_overrides(&["databases.db=user=u".into(), format!("databases.db.password={password}")], []),
        load_overrides(&[], [("PGSHOAL_DATABASES", "db ="), ("PGSHOAL_USERS__U__PASSWORD", password)]),
    ] {
        let config = config.expect("an escaped password is taken");
        assert_eq!(config.secret_of("db", "u"), Some(&Secret::Plain(password.into())));
    }
}

fn load(name: &str, input: &[u8]) -> Option<Config> {
    judge(Config::load(name, &mut reader(input)))
}

fn load_overrides<'a>(
    set: &[String],
    variables: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Option<Config> {
    let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into()));
    judge(
        Overrides::new(set, variables)
            .and_then(|overrides| Config::from_overrides(&overrides, &mut other_file)),
    )
}

/// The first file that is asked for is the main one.
fn reader(input: &[u8]) -> impl FnMut(&str) -> io::Result<Vec<u8>> {
    let has_password = String::from_utf8_lossy(input).contains(CANARY);
    let mut files = input.splitn(2, |&byte| byte == NEXT_FILE && !has_password);
    let (mut main, more) = (files.next(), files.next());
    move |path| match (main.take(), path) {
        (Some(main), _) => Ok(main.to_vec()),
        (None, "more") => more.map(<[u8]>::to_vec).ok_or(io::ErrorKind::NotFound.into()),
        (None, _) => other_file(path),
    }
}

fn other_file(path: &str) -> io::Result<Vec<u8>> {
    match path.ends_with("userlist.txt") {
        true => Ok(format!("\"u\" \"{CANARY}\"").into()),
        false => Err(io::ErrorKind::NotFound.into()),
    }
}

fn judge(result: Result<Loaded, ConfigError>) -> Option<Config> {
    let Loaded { config, warnings } =
        result.inspect_err(|error| assert_printable(&error.to_string())).ok()?;
    warnings.iter().for_each(|warning| assert_printable(warning));
    config
        .advice(Facts { descriptors: Some(1024), workers: 2 })
        .iter()
        .for_each(|line| assert_printable(line));
    assert!(config.settings().filter_map(|row| row.value).all(|value| !value.contains(CANARY)));
    for name in config.databases.keys() {
        let route = config.route(name, "u").expect("every entry can be reached");
        assert_printable(&format!("{:?}", config.secret_of(name, &route.user)));
        // A zero byte would end the field in the StartupMessage and begin another.
        let values = route.startup_parameters.iter().map(|(_, value)| value);
        assert!(values.chain([&route.user, &route.dbname]).all(|value| !value.contains('\0')));
    }
    assert!(!config.server_reset_query.contains('\0'));
    Some(config)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (ini, toml) = (
        include_str!("../../pooler/packaging/pgbouncer.ini"),
        include_str!("../../pooler/packaging/pgshoal.toml"),
    );
    let mut seeds = vec![
        (Form::Ini, ini.to_owned()),
        (Form::Guessed, ini.to_owned()),
        (Form::Toml, toml.to_owned()),
        (Form::Guessed, toml.to_owned()),
        (Form::Ini, "[databases]\n%include 'more' ; all\n\x1c* = host=/tmp user=u password='a''b'".into()),
        (Form::Ini, format!("[databases]\n'a b' = host=::1 user=u password={SCRAM_EXAMPLE}")),
        (Form::Ini, "[peers]\n1 = host=h port=1\n[pgbouncer]\nso_reuseport = on\nauth_type = any".into()),
        (
            Form::Toml,
            "workers = 0x2\n[databases]\na = 'host=@h'\nb = { port = 1_0, user = \"\\u00e9\" }".into(),
        ),
        (Form::Url, "postgres://u:p%40@[::1]:5432/db?sslmode=prefer&connect_timeout=5".into()),
        (
            Form::Url,
            "postgresql://u@/db?host=/tmp&application_name=a&password=p&channel_binding=prefer".into(),
        ),
        (Form::Toml, "[users.u]\npassword = { file = 'more' }\npool_size.env = 'A'\n\x1csecret".into()),
        (Form::Ini, "[databases]\na = host=a,b reserve_pool=-1 max_db_connections=01 min_pool_size=9".into()),
        (
            Form::Arguments,
            "workers=2\ndatabases.'a.b'=host=h\nusers.u.pool_size = 1\ndatabases=* = port=1".into(),
        ),
        (Form::Environment, "PGSHOAL_WORKERS=2\nPGSHOAL_DATABASES__A__HOST=h\nPGSHOAL_PORT=tcp://h:1".into()),
        (Form::Set, "auth_file=userlist.txt".into()),
        (Form::Set, "listen_port=1".into()),
        (Form::Password, "a'b\"c\\ d=e #;%41@/?&sslmode=x".into()),
    ];
    for row in Config::default().settings() {
        seeds.push((Form::Ini, format!("[pgbouncer]\n{} = {}\n", row.key, row.default.unwrap_or_default())));
    }
    // The reference page also names the keys of the other sections, and those that have no effect.
    let words = include_str!("../../docs/settings.md").split('`').skip(1).step_by(2);
    for key in words.filter(|word| word.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')) {
        seeds.push((Form::Toml, format!("{key} = '1.5min'\n")));
        seeds.push((Form::Ini, format!("[databases]\ndb = {key}=1\n[users]\nu = {key}=1\n")));
    }
    seeds.into_iter().map(|(form, text)| [&[form as u8], text.as_bytes()].concat()).collect()
}
