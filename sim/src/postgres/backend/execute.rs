//! One statement, from its start to its CommandComplete.

use std::time::Duration;

use super::Backend;
use super::copy::{self, CopyIn};
use super::extended::{Portal, Progress};
use super::replication;
use super::transaction::Block;
use crate::postgres::error::{Error, Result};
use crate::postgres::session::{Context, Step};
use crate::postgres::sql::{Command, Rows, Select};
use crate::postgres::{Event, Outcome, Tag};
use crate::wire::Splitter;

pub(super) struct Running {
    pub(super) tag: Option<Tag>,
    pub(super) is_interjection: bool,
    pub(super) cancelled: bool,
    origin: Origin,
    stage: Stage,
}

/// The message that a statement answers.
pub(super) enum Origin {
    Query { several: bool },
    Execute { portal: String, limit: Option<u32> },
    FunctionCall,
}

impl Origin {
    fn row_limit(&self) -> Option<u32> {
        if let Self::Execute { limit, .. } = self { *limit } else { None }
    }
}

enum Stage {
    /// It has had no effect yet.
    Working {
        until: Duration,
        portal: Portal,
    },
    Selecting {
        rows: Rows,
        sent: u32,
    },
    CopyingOut {
        rows: Rows,
        sent: u32,
    },
    CopyingIn(CopyIn),
    Streaming,
    Complete(Completion),
}

#[derive(Clone, Copy)]
enum Completion {
    Plain(&'static str),
    Counted(&'static str, u32),
    Empty,
}

pub(super) fn cancelled() -> Error {
    Error::new("57014", "canceling statement due to user request")
}

impl Backend {
    pub(super) fn start(&mut self, portal: Portal, origin: Origin, context: &mut Context<'_>) {
        let (tag, resumed) = (portal.parsed.tag, matches!(portal.progress, Progress::Rows(_)));
        self.announce(tag, resumed, context);
        let mut until = context.world.after(|options| &options.running_time);
        if let (Some(Select::Constant { after, .. }), false) = (portal.parsed.command.select(), resumed) {
            until = until.saturating_add(*after);
        }
        let is_interjection = matches!(
            portal.parsed.command.select(),
            Some(
                Select::SetConfig { has_scope: true }
                    | Select::SwapSetting
                    | Select::RestoreSetting
                    | Select::Probe(_)
            )
        ) || (tag.is_none()
            && matches!(portal.parsed.command, Command::Unlisten { channel: None }));
        self.running = Some(Running {
            tag,
            is_interjection,
            cancelled: false,
            origin,
            stage: Stage::Working { until, portal },
        });
    }

    pub(super) fn finish(&mut self, outcome: Outcome, context: &mut Context<'_>) {
        if let Some(Running { tag, .. }) = self.running.take() {
            self.tell_holdings(context);
            context.emit(Event::Finished { session: context.session, tag, outcome });
        }
    }

    /// Does one piece of the running statement: little enough for a failed flush to stop the rest.
    pub(super) fn advance(&mut self, inbox: &mut Splitter, context: &mut Context<'_>) -> Result<Step> {
        let Some(Running { cancelled: is_cancelled, origin, stage, .. }) = &mut self.running else {
            return Ok(Step::Continue);
        };
        match stage {
            Stage::CopyingIn(copy) => {
                match copy.read(inbox, *is_cancelled, &mut self.transaction, context)? {
                    copy::Read::More(step) => return Ok(step),
                    copy::Read::Done(rows) => *stage = Stage::Complete(Completion::Counted("COPY", rows)),
                    copy::Read::OutOfStep(error) => {
                        context.outbox.error(&error);
                        let lost = "terminating connection because protocol synchronization was lost";
                        self.die(&Error::protocol(lost), context);
                        return Ok(Step::Exit);
                    }
                }
            }
            // Its effects stand, and a COMMIT that has happened must not be reported as cancelled.
            Stage::Complete(completion) => {
                let completion = *completion;
                self.complete(completion, context)?;
            }
            _ if *is_cancelled => return Err(cancelled()),
            Stage::Streaming => match replication::stream(inbox, context) {
                Some(step) => return Ok(step),
                None => *stage = Stage::Complete(Completion::Plain("START_REPLICATION")),
            },
            Stage::Working { until, .. } if *until > context.world.now => return Ok(Step::Sleep(*until)),
            Stage::Working { portal, .. } => {
                let several = matches!(origin, Origin::Query { several: true });
                let portal = portal.clone();
                let next = self.perform(portal, several, context)?;
                if let Some(running) = &mut self.running {
                    running.stage = next;
                }
            }
            Stage::Selecting { rows, sent } if rows.count > 0 && origin.row_limit() != Some(*sent) => {
                if let Some((first, second)) = rows.pairs.pop() {
                    (rows.value, rows.second_column) = (Some(first), Some(Some(second)));
                }
                let value = rows.value.as_deref();
                match (origin, &rows.second_column) {
                    (Origin::FunctionCall, _) => context.outbox.message(b'V', |body| body.value(value)),
                    (_, Some(second)) => {
                        context.outbox.message(b'D', |body| body.values(&[value, second.as_deref()]))
                    }
                    _ => context.outbox.message(b'D', |body| body.values(&[value])),
                }
                (rows.count, *sent) = (rows.count - 1, *sent + 1);
            }
            Stage::Selecting { rows, sent } => {
                if let Origin::Execute { portal, .. } = origin
                    && let Some(portal) = self.portals.get_mut(portal)
                {
                    portal.progress = Progress::Rows(rows.clone());
                }
                // Even with no row left: PostgreSQL does not look ahead.
                if origin.row_limit() == Some(*sent) {
                    self.suspend(context);
                } else {
                    *stage = Stage::Complete(Completion::Counted("SELECT", *sent));
                }
            }
            Stage::CopyingOut { rows, sent } if *sent == rows.count => {
                context.outbox.empty(b'c');
                *stage = Stage::Complete(Completion::Counted("COPY", *sent));
            }
            Stage::CopyingOut { rows, sent } => {
                let row = rows.value.as_deref().unwrap_or("\\N");
                context.outbox.message(b'd', |body| body.bytes(row.as_bytes()).u8(b'\n'));
                *sent += 1;
            }
        }
        Ok(Step::Continue)
    }

    fn perform(&mut self, portal: Portal, several: bool, context: &mut Context<'_>) -> Result<Stage> {
        if let Progress::Rows(rows) = portal.progress {
            return Ok(Stage::Selecting { rows, sent: 0 });
        }
        // The statements of one Query form a block, though not one that COMMIT recognises.
        let in_block = several || self.transaction.block != Block::Implicit;
        let command_tag = match portal.parsed.command {
            Command::Select(select) => {
                return Ok(Stage::Selecting {
                    rows: self.select(select, &portal.parameters, context)?,
                    sent: 0,
                });
            }
            Command::CopyOut(rows) => {
                copy::announce(b'H', context);
                return Ok(Stage::CopyingOut { rows, sent: 0 });
            }
            Command::CopyIn { into_view } => {
                return CopyIn::start(into_view, &self.transaction, context).map(Stage::CopyingIn);
            }
            Command::StartReplication => {
                replication::begin(portal.parsed.tag, context);
                return Ok(Stage::Streaming);
            }
            Command::Empty | Command::Invalid(_) => return Ok(Stage::Complete(Completion::Empty)),
            Command::Insert { row } => self.insert(&row)?,
            Command::InsertParameter => self.insert(portal.parameters[0].as_deref().unwrap_or_default())?,
            Command::InsertOrphan => {
                self.transaction.check_writable()?;
                self.transaction.violates_constraint = true;
                "INSERT 0 1"
            }
            Command::Begin => {
                self.begin_block(context);
                "BEGIN"
            }
            Command::Commit { chain } => self.commit_block(chain, portal.parsed.tag, context)?,
            Command::Rollback => self.roll_back_block(context),
            Command::Savepoint(name) => self.save(&name)?,
            Command::RollbackTo(name) => self.roll_back_to(&name)?,
            Command::ReleaseSavepoint(name) => self.release_savepoint(&name)?,
            Command::Acquire(holding) => self.acquire(holding)?,
            Command::Release(holding) => self.release(holding, context)?,
            Command::Set { name, value, local } => {
                if local && !in_block {
                    let warning = Error::new("25P01", "SET LOCAL can only be used in transaction blocks");
                    context.outbox.notice("WARNING", &warning);
                }
                self.data.set(&name, value.as_deref(), local)?;
                if value.is_some() { "SET" } else { "RESET" }
            }
            Command::ResetAll => {
                self.data.reset_all();
                "RESET"
            }
            Command::DiscardAll => self.discard_all(in_block, portal.parsed.tag, context)?,
            Command::Deallocate { name } => self.deallocate(&name).map(|()| "DEALLOCATE")?,
            Command::DeallocateAll => {
                self.deallocate_all();
                "DEALLOCATE ALL"
            }
            Command::Listen { channel } => self.transaction.listen_changes.listen(portal.parsed.tag, channel),
            Command::Unlisten { channel } => {
                self.transaction.listen_changes.unlisten(portal.parsed.tag, channel)
            }
            Command::Notify { channel, payload } => self.transaction.listen_changes.notify(channel, payload),
        };
        Ok(Stage::Complete(Completion::Plain(command_tag)))
    }

    fn insert(&mut self, row: &str) -> Result<&'static str> {
        self.transaction.check_writable()?;
        self.transaction.write(row).map(|()| "INSERT 0 1")
    }

    fn discard_all(
        &mut self,
        in_block: bool,
        tag: Option<Tag>,
        context: &mut Context<'_>,
    ) -> Result<&'static str> {
        if in_block || self.transaction.pipelined {
            return Err(Error::new("25001", "DISCARD ALL cannot run inside a transaction block"));
        }
        self.data.discard_all();
        self.deallocate_all();
        self.discard_plans();
        self.transaction.listen_changes.unlisten(tag, None);
        self.commit_if_implicit(context)?;
        Ok("DISCARD ALL")
    }

    fn suspend(&mut self, context: &mut Context<'_>) {
        self.transaction.pipelined = true;
        context.outbox.empty(b's');
        self.finish(Outcome::Suspended, context);
    }

    fn complete(&mut self, completion: Completion, context: &mut Context<'_>) -> Result<()> {
        let Some(Running { origin, .. }) = &self.running else { return Ok(()) };
        let (answers_call, query) = match origin {
            Origin::Execute { portal, .. } => {
                if !matches!(completion, Completion::Empty) {
                    self.transaction.pipelined = self.transaction.block != Block::None;
                }
                if let Some(Portal { progress: progress @ Progress::Fresh, .. }) =
                    self.portals.get_mut(portal)
                {
                    *progress = Progress::Done;
                }
                (false, None)
            }
            Origin::Query { several } => {
                if !matches!(completion, Completion::Empty) {
                    self.portals.remove("");
                }
                (false, Some(*several))
            }
            Origin::FunctionCall => (true, Some(false)),
        };
        // A Query commits before its last CommandComplete, so a failed commit takes that message's place.
        if query.is_some() && self.script.is_empty() {
            self.commit_if_implicit(context)?;
        }
        match completion {
            _ if answers_call => {}
            Completion::Plain(tag) => context.outbox.message(b'C', |body| body.string(tag)),
            Completion::Counted(verb, rows) => {
                context.outbox.message(b'C', |body| body.string(&format!("{verb} {rows}")))
            }
            Completion::Empty => context.outbox.empty(b'I'),
        }
        self.finish(Outcome::Completed, context);
        query.map_or(Ok(()), |several| self.continue_query(several, context))
    }
}
