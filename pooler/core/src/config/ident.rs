//! `auth_ident_file`: which system users and certificate names may be which database users.
//!
//! See "User Name Maps" in the PostgreSQL manual.

use std::collections::BTreeMap;

use super::error::ConfigError;
use super::names::Names;
use super::pattern::Pattern;
use super::records::{Word, read_records, single};
use super::text::ReadFile;

const FIRST_GROUP: &str = r"\1";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Idents {
    maps: BTreeMap<String, Vec<Mapping>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Mapping {
    Listed {
        system_users: Names,
        users: Names,
    },
    /// The user is `template`, with the pattern's first group in the place of `\1`.
    Derived {
        system_users: Pattern,
        template: String,
    },
}

pub fn parse_idents(path: &str, read: ReadFile<'_>) -> Result<Idents, ConfigError> {
    let mut idents = Idents::default();
    for record in read_records("auth_ident_file", path, read)? {
        let (map, mapping) = parse_line(&record.fields).map_err(|problem| record.at.error(problem))?;
        idents.maps.entry(map.to_owned()).or_default().push(mapping);
    }
    Ok(idents)
}

impl Idents {
    pub fn allows(&self, map: &str, system_user: &str, user: &str) -> bool {
        self.maps.get(map).into_iter().flatten().any(|mapping| match mapping {
            Mapping::Listed { system_users, users } => {
                system_users.contains(system_user) && users.contains(user)
            }
            Mapping::Derived { system_users, template } => system_users
                .first_group(system_user)
                .is_some_and(|group| template.replacen(FIRST_GROUP, &group, 1) == user),
        })
    }

    pub(super) fn has_map(&self, map: &str) -> bool {
        self.maps.contains_key(map)
    }
}

fn parse_line(fields: &[Vec<Word>]) -> Result<(&str, Mapping), String> {
    let map = single(fields.first(), "map name")?;
    let system_user = single(fields.get(1), "system user")?;
    let user = single(fields.get(2), "database user")?;
    if fields.len() > 3 {
        return Err("expected a map name, a system user and a database user, and nothing after them".into());
    }
    let mapping = match (system_user.text.strip_prefix('/'), Names::parse_user(user)?) {
        (Some(pattern), Names::One(template)) if template.contains(FIRST_GROUP) => {
            Mapping::Derived { system_users: Pattern::capturing(pattern)?, template }
        }
        (Some(pattern), users) => {
            Mapping::Listed { system_users: Names::Matching(Pattern::new(pattern)?), users }
        }
        // A system user has no keywords, and as the subject of a certificate it may be long.
        (None, users) => Mapping::Listed { system_users: Names::One(system_user.text.clone()), users },
    };
    Ok((&map.text, mapping))
}
