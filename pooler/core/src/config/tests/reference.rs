//! Generates the tables of `docs/settings.md`, and tries the page's examples.

use super::{load, reader};
use crate::config::peers::PEER;
use crate::config::ports::PORT_ENTRY;
use crate::config::settings::{DATABASE, GLOBAL, USER};
use crate::config::table::Table;
use crate::config::{Config, Overrides, parse_auth_file};

const PAGE: &str = include_str!("../../../../../docs/settings.md");
const END_OF_PROSE: &str = "-->\n";

fn settings<T: Default>(table: &Table<T>) -> String {
    let mut text = String::from("| Key | Default | Value | Meaning |\n|---|---|---|---|\n");
    for setting in table.settings {
        let default = (setting.show)(&T::default());
        let default = if default.is_empty() { default } else { format!("`{default}`") };
        let expected = (setting.expected)().replace('*', "`*`");
        let restart = if setting.changeable { "" } else { " Needs a restart." };
        text +=
            &format!("| `{}` | {default} | {expected} | {}{restart} |\n", setting.key, setting.doc.trim());
    }
    text
}

fn inert_keys() -> String {
    let rows = GLOBAL.inert.iter().map(|inert| format!("| `{}` | {} |\n", inert.key, inert.why));
    format!("| Key | Why |\n|---|---|\n{}", rows.collect::<String>())
}

fn generated() -> String {
    format!(
        "\n## Global settings\n\n{}\n## Database settings\n\n\
         The entry `*` serves every name that has no entry. The name `pgbouncer` is reserved.\n\n{}\n\
         ## User settings\n\n{}\n\
         ## Peer settings\n\n\
         An entry of `[peers]` is named by the `peer_id` of that peer.\n\n{}\n\
         ## Port settings\n\n\
         An entry of `[ports]` is named by a [further port](operations.md#reads-and-writes-by-port) to listen on. \
         Adding or removing one needs a restart. Not in PgBouncer.\n\n{}\n\
         ## PgBouncer settings without effect\n\n\
         Each is accepted with a warning, unless it leaves off what is off by default.\n\n{}",
        settings(&GLOBAL),
        settings(&DATABASE),
        settings(&USER),
        settings(&PEER),
        settings(&PORT_ENTRY),
        inert_keys(),
    )
}

#[test]
fn the_page_matches_the_tables() {
    let (prose, tables) = PAGE.split_once(END_OF_PROSE).unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
        std::fs::write(path, [prose, END_OF_PROSE, &generated()].concat()).unwrap();
        return;
    }
    assert!(tables == generated(), "run `UPDATE_DOCS=1 scripts/test --lib reference`");
}

#[test]
fn the_examples_on_the_page_load_and_agree() {
    let example = |language| PAGE.split("```").find_map(|block| block.strip_prefix(language)).unwrap();
    let loaded = load("t.ini", example("ini\n")).unwrap();
    assert_eq!((loaded.config.databases.len(), loaded.warnings.len()), (3, 0));
    assert_eq!(load("t.toml", example("toml\n")), Ok(loaded));
    assert_eq!(parse_auth_file("users", example("text\n").as_bytes()).unwrap().len(), 2);
}

#[test]
fn the_examples_of_secrets_and_variables_load() {
    let block =
        |part| PAGE.split("```").find(|block| block.contains(part)).unwrap().split_once('\n').unwrap().1;
    let exports = block("export ").lines().filter_map(|line| line.strip_prefix("export ")?.split_once('='));
    let variables = exports.chain([("ALICE_PASSWORD", "a")]);
    let variables = variables.map(|(name, value)| (name.into(), value.trim_matches('\'').into()));
    let overrides = Overrides::new(&[], variables).unwrap();
    let files = [("t.toml", block("{ env = ").as_bytes()), ("/run/secrets/shop", b"s")];
    let loaded = Config::load_with("t.toml", &overrides, &mut reader(&files)).unwrap();
    assert_eq!((loaded.config.databases.len(), loaded.config.users.len(), loaded.warnings.len()), (2, 2, 0));
}

#[test]
fn no_key_is_defined_twice() {
    let sections: [Vec<_>; 3] = [GLOBAL.keys().collect(), DATABASE.keys().collect(), USER.keys().collect()];
    for mut keys in sections {
        keys.sort_unstable();
        assert_eq!(keys.windows(2).find(|pair| pair[0] == pair[1]), None);
    }
}
