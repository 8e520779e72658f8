//! An ini as TOML, for `--print-toml`.

use toml_writer::{ToTomlKey, ToTomlValue};

use super::document::{Assignment, List};
use super::error::{ConfigError, Location};
use super::ini;
use super::load::{Loaded, Text, is_one_of_a_fleet, read_text};
use super::peers::PEER;
use super::ports::PORT_ENTRY;
use super::settings::{DATABASE, GLOBAL, USER};
use super::table::{Table, last_of_each};
use super::text::ReadFile;

/// The settings that the file and what it includes give, passwords among them. Comments are lost.
pub fn ini_to_toml(path: &str, read: ReadFile<'_>) -> Result<String, ConfigError> {
    let file = Location::file(path);
    let Text::Ini(ini) = read_text(path, read)? else {
        return Err(file.error("expected an ini; this is TOML already"));
    };
    let document = ini::parse(&file, &ini, read)?;
    let Loaded { config, .. } = Loaded::from_document(&document, &file)?;

    let mut text = format!("[pgshoal]\n{}", lines(&GLOBAL, &document.globals));
    if is_one_of_a_fleet(&document, &config) {
        text += "# As for an ini with so_reuseport. For one process on every core, remove both and add up the \
                 limits.\nworkers = 1\n";
    }
    for entry in last_of_each(&document.entries, |entry| (entry.list, &entry.name)) {
        text += &format!("\n[{}.{}]\n", entry.list.section(), entry.name.to_toml_key());
        text += &match entry.list {
            List::Databases => lines(&DATABASE, &entry.assignments),
            List::Users => lines(&USER, &entry.assignments),
            List::Peers => lines(&PEER, &entry.assignments),
            List::Ports => lines(&PORT_ENTRY, &entry.assignments),
        };
    }
    Ok(text)
}

fn lines<T: Default>(table: &Table<T>, assignments: &[Assignment]) -> String {
    let mut values = T::default();
    let line = |Assignment { key, value, .. }: &Assignment| {
        let typed = table.setting(key).and_then(|setting| {
            (setting.set)(&mut values, value)?;
            (setting.toml)(&values)
        });
        format!("{key} = {}\n", typed.unwrap_or_else(|| value.text().unwrap_or_default().to_toml_value()))
    };
    last_of_each(assignments, |assignment| &assignment.key).into_iter().map(line).collect()
}
