//! Transactions, and what their end does to writes, settings, portals and notifications.

use std::mem::take;

use super::Backend;
use super::extended::Progress;
use super::listen::ListenChanges;
use crate::postgres::error::{Error, Result};
use crate::postgres::session::Context;
use crate::postgres::{Event, Tag};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Block {
    #[default]
    None,
    /// Ends with its Query, or at Sync.
    Implicit,
    Explicit,
    Failed,
}

#[derive(Default)]
pub(super) struct Transaction {
    pub(super) block: Block,
    /// An Execute has run in it.
    pub(super) pipelined: bool,
    pub(super) violates_constraint: bool,
    pub(super) locks_table: bool,
    pub(super) listen_changes: ListenChanges,
    read_only: bool,
    has_statements: bool,
    opened_by: Option<Tag>,
    writes: Vec<Tag>,
    savepoints: Vec<Savepoint>,
}

/// The transaction as it was. [`SessionData`](crate::postgres::SessionData) keeps the name, and the rest.
struct Savepoint {
    writes: usize,
    violates_constraint: bool,
    locks_table: bool,
    listen_changes: ListenChanges,
}

impl Transaction {
    pub(super) fn check_writable(&self) -> Result<()> {
        if self.read_only {
            return Err(Error::new("25006", "cannot write in a read-only transaction"));
        }
        Ok(())
    }

    pub(super) fn write(&mut self, row: &str) -> Result<()> {
        let bad_row = || Error::new("23514", "new row for relation \"writes\" violates check constraint");
        self.writes.push(Tag::parse(row).ok_or_else(bad_row)?);
        Ok(())
    }
}

pub(super) fn aborted() -> Error {
    Error::new("25P02", "current transaction is aborted, commands ignored until end of transaction block")
}

impl Backend {
    pub(super) fn begin_implicitly(&mut self) {
        if self.transaction.block == Block::None {
            self.transaction.block = Block::Implicit;
            self.transaction.read_only = self.settings().read_only_by_default();
        }
    }

    /// Makes a statement part of the transaction, and says that it has started.
    pub(super) fn announce(&mut self, tag: Option<Tag>, resumed: bool, context: &mut Context<'_>) {
        self.begin_implicitly();
        self.tell_holdings(context);
        let (transaction, settings) = (self.transaction.opened_by, self.settings().clone());
        context.emit(Event::Started { session: context.session, tag, transaction, settings, resumed });
        self.transaction.opened_by = transaction.or(tag);
        self.transaction.has_statements |= self.transaction.block != Block::Failed;
    }

    pub(super) fn begin_block(&mut self, context: &mut Context<'_>) {
        if self.transaction.block == Block::Explicit {
            context
                .outbox
                .notice("WARNING", &Error::new("25001", "there is already a transaction in progress"));
        }
        self.transaction.block = Block::Explicit;
    }

    /// COMMIT. Returns its command tag.
    pub(super) fn commit_block(
        &mut self,
        chain: bool,
        tag: Option<Tag>,
        context: &mut Context<'_>,
    ) -> Result<&'static str> {
        let Transaction { block, read_only, .. } = self.transaction;
        if chain && block == Block::Implicit {
            return Err(Error::new("25P01", "COMMIT AND CHAIN can only be used in transaction blocks"));
        }
        let command_tag = if block == Block::Failed {
            self.roll_back_block(context)
        } else {
            self.warn_if_no_block(context);
            self.commit(context)?;
            "COMMIT"
        };
        if chain {
            self.transaction.block = Block::Explicit;
            self.transaction.read_only = read_only;
            self.transaction.opened_by = tag;
        }
        Ok(command_tag)
    }

    /// ROLLBACK. Returns its command tag.
    pub(super) fn roll_back_block(&mut self, context: &mut Context<'_>) -> &'static str {
        self.warn_if_no_block(context);
        if self.transaction.block == Block::Failed {
            // One warning for each portal bound since the failure, apart from the one that is running.
            for _ in self.portals.values().filter(|portal| matches!(portal.progress, Progress::Fresh)).skip(1)
            {
                context.outbox.notice("WARNING", &Error::new("01000", "skipping cleanup for portal"));
            }
        }
        self.roll_back(context);
        "ROLLBACK"
    }

    /// This and the next two return their command tags.
    pub(super) fn save(&mut self, name: &str) -> Result<&'static str> {
        self.require_block()?;
        let Transaction { violates_constraint, locks_table, .. } = self.transaction;
        let (writes, listen_changes) =
            (self.transaction.writes.len(), self.transaction.listen_changes.clone());
        self.transaction.savepoints.push(Savepoint {
            writes,
            violates_constraint,
            locks_table,
            listen_changes,
        });
        self.data.save(name);
        Ok("SAVEPOINT")
    }

    pub(super) fn roll_back_to(&mut self, name: &str) -> Result<&'static str> {
        self.keep_savepoints(self.depth_of(name)? + 1);
        self.undo_latest();
        self.transaction.block = Block::Explicit;
        Ok("ROLLBACK")
    }

    pub(super) fn release_savepoint(&mut self, name: &str) -> Result<&'static str> {
        self.keep_savepoints(self.depth_of(name)?);
        Ok("RELEASE")
    }

    fn require_block(&self) -> Result<()> {
        match self.transaction.block {
            Block::Explicit | Block::Failed => Ok(()),
            _ => Err(Error::new("25P01", "savepoints can only be used in transaction blocks")),
        }
    }

    fn depth_of(&self, name: &str) -> Result<usize> {
        self.require_block()?;
        self.data.depth_of(name).ok_or_else(|| Error::new("3B001", "the savepoint does not exist"))
    }

    fn keep_savepoints(&mut self, count: usize) {
        self.transaction.savepoints.truncate(count);
        self.data.forget_savepoints(count);
    }

    /// Goes back to the newest savepoint.
    fn undo_latest(&mut self) {
        let transaction = &mut self.transaction;
        let saved = transaction.savepoints.last().expect("the caller has looked");
        transaction.writes.truncate(saved.writes);
        transaction.violates_constraint = saved.violates_constraint;
        transaction.locks_table = saved.locks_table;
        transaction.listen_changes = saved.listen_changes.clone();
        self.data.undo_latest();
        self.portals.clear();
    }

    fn warn_if_no_block(&self, context: &mut Context<'_>) {
        if self.transaction.block == Block::Implicit {
            context.outbox.notice("WARNING", &Error::new("25P01", "there is no transaction in progress"));
        }
    }

    pub(super) fn commit_if_implicit(&mut self, context: &mut Context<'_>) -> Result<()> {
        if self.transaction.block == Block::Implicit { self.commit(context) } else { Ok(()) }
    }

    fn commit(&mut self, context: &mut Context<'_>) -> Result<()> {
        if self.transaction.violates_constraint {
            self.roll_back(context);
            return Err(Error::new("23503", "insert on table \"orphans\" violates foreign key constraint"));
        }
        let Transaction { has_statements, writes, listen_changes, .. } = take(&mut self.transaction);
        self.data.commit();
        self.portals.clear();
        self.commit_listen_changes(listen_changes, context);
        if has_statements {
            context.emit(Event::Committed { session: context.session, writes });
        }
        Ok(())
    }

    pub(super) fn roll_back(&mut self, context: &mut Context<'_>) {
        self.undo(context);
        self.portals.clear();
    }

    /// After an error. A block is undone at once, as far as its newest savepoint, but stays open until the client ends it.
    pub(super) fn abort(&mut self, context: &mut Context<'_>) {
        let Transaction { block, read_only, opened_by, .. } = self.transaction;
        match block {
            Block::None | Block::Implicit => self.roll_back(context),
            Block::Explicit if !self.transaction.savepoints.is_empty() => {
                self.undo_latest();
                self.transaction.block = Block::Failed;
            }
            Block::Explicit => {
                self.undo(context);
                self.transaction =
                    Transaction { block: Block::Failed, read_only, opened_by, ..Transaction::default() };
                self.portals.values_mut().for_each(|portal| portal.progress = Progress::Aborted);
            }
            Block::Failed => {}
        }
    }

    fn undo(&mut self, context: &mut Context<'_>) {
        let Transaction { has_statements, writes, .. } = take(&mut self.transaction);
        self.data.roll_back();
        if has_statements {
            context.emit(Event::RolledBack { session: context.session, writes });
        }
    }
}
