//! The statements and portals of one client. The unnamed ones have the empty name.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::answer::Answer;
use super::refusal;
use super::syntax::Statement;
use super::table::{Heading, Layout};
use super::views::View;
use crate::wire::{ErrorResponse, sqlstate};

/// Twice what pgx, the greediest driver, keeps.
pub(super) const STATEMENTS_MAX: usize = 1024;
/// Of their names and texts together.
pub(super) const STATEMENT_BYTES_MAX: usize = 256 << 10;
/// A suspended one holds the rest of its rows.
pub(super) const PORTALS_MAX: usize = 8;

const INVALID_CURSOR_NAME: &str = "34000";
const DUPLICATE_CURSOR: &str = "42P03";

#[derive(Default)]
pub(super) struct Prepared {
    /// Each with its text.
    statements: BTreeMap<Vec<u8>, (Arc<Statement>, Vec<u8>)>,
    statement_bytes: usize,
    portals: BTreeMap<Vec<u8>, Answer>,
}

impl Prepared {
    pub(super) fn parse(&mut self, name: &[u8], text: &[u8]) -> Result<(), ErrorResponse> {
        if name.is_empty() {
            self.close_statement(name);
        }
        let statement = Statement::parse(text)?;
        if self.statements.contains_key(name) {
            let message = format!("prepared statement \"{}\" already exists", name.escape_ascii());
            return Err(ErrorResponse::new(sqlstate::DUPLICATE_PREPARED_STATEMENT, message));
        }
        let bytes = name.len() + text.len();
        let is_full =
            self.statements.len() >= STATEMENTS_MAX || self.statement_bytes + bytes > STATEMENT_BYTES_MAX;
        if is_full && !name.is_empty() {
            let message = format!(
                "the console keeps at most {STATEMENTS_MAX} statements and {STATEMENT_BYTES_MAX} bytes of them"
            );
            return Err(ErrorResponse::new(sqlstate::PROGRAM_LIMIT_EXCEEDED, message));
        }
        self.statement_bytes += bytes;
        self.statements.insert(name.into(), (Arc::new(statement), text.into()));
        Ok(())
    }

    pub(super) fn bind(
        &mut self,
        portal: &[u8],
        statement: &[u8],
        binary: &[bool],
    ) -> Result<(), ErrorResponse> {
        let statement = self.statement(statement)?.clone();
        let layout = Layout::new(headings_of(&statement), binary)
            .ok_or_else(|| refusal("the bind message's result formats do not match the columns"))?;
        if !portal.is_empty() && self.portals.contains_key(portal) {
            let message = format!("cursor \"{}\" already exists", portal.escape_ascii());
            return Err(ErrorResponse::new(DUPLICATE_CURSOR, message));
        }
        if !portal.is_empty() && self.portals.len() >= PORTALS_MAX {
            let message = format!("the console keeps at most {PORTALS_MAX} portals");
            return Err(ErrorResponse::new(sqlstate::PROGRAM_LIMIT_EXCEEDED, message));
        }
        self.portals.insert(portal.into(), Answer::new(statement, layout));
        Ok(())
    }

    /// A simple query takes the place of the unnamed statement and portal. Returns whether it has rows.
    pub(super) fn bind_query(&mut self, text: &[u8]) -> Result<bool, ErrorResponse> {
        self.close_statement(b"");
        let statement = Statement::parse(text)?;
        let (has_rows, layout) = (statement.view().is_some(), Layout::text(headings_of(&statement)));
        self.portals.insert(Vec::new(), Answer::new(Arc::new(statement), layout));
        Ok(has_rows)
    }

    pub(super) fn layout_of_statement(&self, name: &[u8]) -> Result<Layout, ErrorResponse> {
        Ok(Layout::text(headings_of(self.statement(name)?)))
    }

    fn statement(&self, name: &[u8]) -> Result<&Arc<Statement>, ErrorResponse> {
        self.statements.get(name).map(|(statement, _)| statement).ok_or_else(|| {
            let message = format!("prepared statement \"{}\" does not exist", name.escape_ascii());
            ErrorResponse::new(sqlstate::INVALID_SQL_STATEMENT_NAME, message)
        })
    }

    pub(super) fn portal(&mut self, name: &[u8]) -> Result<&mut Answer, ErrorResponse> {
        self.portals.get_mut(name).ok_or_else(|| {
            let message = format!("portal \"{}\" does not exist", name.escape_ascii());
            ErrorResponse::new(INVALID_CURSOR_NAME, message)
        })
    }

    pub(super) fn close_statement(&mut self, name: &[u8]) {
        self.statement_bytes -= self.statements.remove(name).map_or(0, |(_, text)| name.len() + text.len());
    }

    pub(super) fn has_portals(&self) -> bool {
        !self.portals.is_empty()
    }

    /// With their names.
    pub(super) fn into_texts(self) -> Vec<(Vec<u8>, Vec<u8>)> {
        self.statements.into_iter().map(|(name, (_, text))| (name, text)).collect()
    }

    pub(super) fn close_portal(&mut self, name: &[u8]) {
        self.portals.remove(name);
    }

    /// The console has no transactions, so no portal outlasts its batch.
    pub(super) fn close_portals(&mut self) {
        self.portals.clear();
    }
}

fn headings_of(statement: &Statement) -> Vec<Heading> {
    statement.view().map(View::headings).unwrap_or_default()
}
