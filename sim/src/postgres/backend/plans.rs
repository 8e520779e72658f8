//! What Parse fixes about a statement, and what makes the server think again.

use std::rc::Rc;

use super::Backend;
use crate::postgres::error::{Error, Result};
use crate::postgres::session::Context;
use crate::postgres::sql::{Command, Parsed, Select};
use crate::postgres::template::{BOOL_OID, INT8_OID, TEXT_OID, Template, Width, new_year};
use crate::postgres::{Event, Holding, Settings};

pub(super) struct Prepared {
    pub(super) parsed: Parsed,
    pub(super) parameter_types: Vec<u32>,
    text_bytes: usize,
    /// Under which search path it was analysed: `public` is the only schema. `None` after DISCARD ALL.
    saw_public: Option<bool>,
}

fn sees_public(settings: &Settings) -> bool {
    settings.get("search_path").is_some_and(|path| path.contains("public"))
}

impl Backend {
    /// A `declared` type of 0 is inferred.
    pub(super) fn analyse(
        &mut self,
        mut parsed: Parsed,
        declared: &[u32],
        text_bytes: usize,
        context: &Context<'_>,
    ) -> Prepared {
        let table = context.world.table;
        let mut parameter_types = vec![TEXT_OID; declared.len().max(parsed.command.parameter_count())];
        match parsed.command {
            Command::Select(Select::SetConfig { has_scope: true }) => parameter_types[2] = BOOL_OID,
            Command::Select(Select::Numbered { template: Template::Keyed, .. }) => {
                parameter_types[1] = table.oid()
            }
            Command::Select(Select::Numbered { .. }) | Command::InsertParameter => {
                parameter_types[1] = Width::Int4.oid()
            }
            _ => {}
        }
        parameter_types
            .iter_mut()
            .zip(declared)
            .filter(|(_, oid)| **oid != 0)
            .for_each(|(it, oid)| *it = *oid);
        if let Command::Select(Select::Numbered { template, number, width }) = &mut parsed.command {
            let size = if parameter_types[1] == INT8_OID { 8 } else { 4 };
            self.transaction.locks_table |= matches!(template, Template::Shaped | Template::Keyed);
            (*number, *width) = match *template {
                Template::Sum { label } => (label.saturating_add(size), Width::Int4),
                Template::Instant => (instant(self.settings()), Width::Int4),
                Template::Shaped => (1 + table as u32, table),
                Template::Keyed | Template::Write => (size, Width::Int4),
            };
        }
        Prepared { parsed, parameter_types, text_bytes, saw_public: Some(sees_public(self.settings())) }
    }

    /// Comes before each use. A statement that is analysed again reads its literals again.
    pub(super) fn revalidate(&mut self, name: &str, context: &Context<'_>) -> Result<()> {
        let Some(Prepared { parsed, saw_public, .. }) = self.statements.get_mut(name) else { return Ok(()) };
        let Command::Select(Select::Numbered { template, number, width }) = &mut parsed.command else {
            return Ok(());
        };
        self.transaction.locks_table |= matches!(template, Template::Shaped | Template::Keyed);
        let settings = self.data.current();
        match template {
            Template::Shaped if *width != context.world.table => {
                let error = Error::new("0A000", "cached plan must not change result type");
                return Err(error.raised_in("RevalidateCachedQuery"));
            }
            Template::Instant if saw_public.replace(sees_public(settings)) != Some(sees_public(settings)) => {
                *number = instant(settings)
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn store(&mut self, name: &str, prepared: Prepared, context: &mut Context<'_>) -> Result<()> {
        if self.statements.contains_key(name) {
            let error = Error::new("42P05", format!("prepared statement \"{name}\" already exists"));
            return Err(error.raised_in("StorePreparedStatement"));
        }
        self.statements.insert(Rc::from(name), prepared);
        if !name.is_empty() {
            let templates = self
                .statements
                .iter()
                .filter(|(name, it)| !name.is_empty() && it.parsed.command.is_template());
            let (count, bytes) =
                templates.fold((0, 0), |(count, bytes), (_, it)| (count + 1, bytes + it.text_bytes));
            context.emit(Event::Prepared {
                session: context.session,
                named: self.statements.keys().filter(|name| !name.is_empty()).count(),
                templates: count,
                bytes,
            });
        }
        Ok(())
    }

    pub(super) fn statement(&self, name: &str) -> Result<&Prepared> {
        self.statements.get(name).ok_or_else(|| match name {
            "" => Error::new("26000", "unnamed prepared statement does not exist"),
            _ => Error::new("26000", format!("prepared statement \"{name}\" does not exist"))
                .raised_in("FetchPreparedStatement"),
        })
    }

    pub(super) fn deallocate(&mut self, name: &str) -> Result<()> {
        self.statement(name)?;
        self.statements.remove(name);
        Ok(())
    }

    /// The unnamed statement survives.
    pub(super) fn deallocate_all(&mut self) {
        self.statements.retain(|name, _| name.is_empty());
        self.data.release(Holding::SqlPrepare);
    }

    pub(super) fn discard_plans(&mut self) {
        self.statements.values_mut().for_each(|prepared| prepared.saw_public = None);
    }
}

fn instant(settings: &Settings) -> u32 {
    1 + new_year(settings.time_zone())
}
