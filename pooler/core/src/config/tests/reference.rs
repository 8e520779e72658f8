//! Generates the tables of `docs/settings.md`, and tries the page's examples.

use super::load;
use crate::config::parse_auth_file;
use crate::config::settings::{DATABASE, GLOBAL, USER};
use crate::config::table::{InertKey, Table};

const PAGE: &str = include_str!("../../../../../docs/settings.md");
const END_OF_PROSE: &str = "-->\n";

fn code(text: &str) -> String {
    if text.is_empty() { "empty".into() } else { format!("`{text}`") }
}

fn any_of<'a>(values: impl IntoIterator<Item = &'a &'a str>) -> String {
    values.into_iter().map(|value| code(value)).collect::<Vec<_>>().join(", ")
}

fn settings<T: Default>(table: &Table<T>) -> String {
    let mut text = String::from("| Key | Default | Value | Meaning |\n|---|---|---|---|\n");
    for setting in table.settings {
        let default = (setting.show)(&T::default());
        let default = if default.is_empty() { default } else { code(&default) };
        let expected = (setting.expected)().replace('*', "`*`");
        text += &format!("| `{}` | {default} | {expected} | {} |\n", setting.key, setting.doc.trim());
    }
    text
}

const INERT: [(&str, &[InertKey]); 3] =
    [("global", GLOBAL.inert), ("database", DATABASE.inert), ("user", USER.inert)];

fn refused_keys() -> String {
    let mut text = String::from("| Section | Key | Accepted values | Why |\n|---|---|---|---|\n");
    for (section, keys) in INERT {
        for InertKey { key, silent, refusal } in keys {
            let Some(refusal) = refusal else { continue };
            let accepted = any_of(silent.iter());
            text += &format!("| {section} | `{key}` | {accepted} | {refusal} |\n");
        }
    }
    text
}

fn ignored_keys() -> String {
    let mut text = String::from("| Section | No warning for | Keys |\n|---|---|---|\n");
    for (section, keys) in INERT {
        let mut keys: Vec<_> = keys.iter().filter(|inert| inert.refusal.is_none()).collect();
        keys.sort_by_key(|inert| inert.silent);
        for group in keys.chunk_by(|a, b| a.silent == b.silent) {
            let names = any_of(group.iter().map(|inert| &inert.key));
            text += &format!("| {section} | {} | {names} |\n", any_of(group[0].silent));
        }
    }
    text
}

fn generated() -> String {
    format!(
        "\n## Global settings\n\n{}\n## Database settings\n\n\
         The entry `*` serves every name that has no entry. The name `pgbouncer` is reserved.\n\n{}\n\
         ## User settings\n\nThey follow the user on the server: the database's `user`, if it has one.\n\n{}\n\
         ## PgBouncer settings that are refused\n\n\
         Ignoring these would weaken security or send work to the wrong place, so they stop the start. So do a\n\
         list of hosts and an `auth_type` of `cert`, `hba`, `ldap` or `pam`.\n\n{}\n\
         ## PgBouncer settings without effect\n\n\
         Each is accepted with a warning, unless its value asks for what pgshoal does anyway.\n\n{}",
        settings(&GLOBAL),
        settings(&DATABASE),
        settings(&USER),
        refused_keys(),
        ignored_keys(),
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
    assert!(tables == generated(), "run `UPDATE_DOCS=1 cargo test -p pgshoal-core reference`");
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
fn no_key_is_defined_twice() {
    let sections: [Vec<_>; 3] = [GLOBAL.keys().collect(), DATABASE.keys().collect(), USER.keys().collect()];
    for mut keys in sections {
        keys.sort_unstable();
        assert_eq!(keys.windows(2).find(|pair| pair[0] == pair[1]), None);
    }
}
