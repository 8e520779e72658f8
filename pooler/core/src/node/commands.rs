//! Carrying out the console's commands and the signals.
//!
//! A command is answered only once every worker has acted on it, so that what its caller does next finds it in
//! force wherever that lands.

use std::collections::{BTreeMap, BTreeSet};

use super::surveys::Asker;
use super::{Change, Node, NodeRequest};
use crate::config::CONSOLE_DATABASE;
use crate::console::{Command, Reply};
use crate::ids::{PoolId, Seat, WorkerId};
use crate::mail::{Sanction, ToWorker};
use crate::mutant::planted;
use crate::time::Instant;
use crate::wire::{ErrorResponse, sqlstate};

/// Reloads and the like that are not finished. Each console has at most one, so only signals get this far.
const MAX_OPEN: usize = 512;
/// Databases that are paused by name, and those that are disabled.
const MAX_NAMED: usize = 65_536;
const CONFIG_FILE_ERROR: &str = "F0000";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(super) u64);

/// `None` is a signal, or a console that has left.
type Caller = Option<Seat>;

#[derive(Default)]
pub(super) struct Commands {
    last_ticket: u64,
    /// With the error that each would fail with.
    open: BTreeMap<Ticket, (Caller, &'static str, &'static str)>,
    drains: Vec<Drain>,
    /// The databases that are paused only because of a `KILL` without a name.
    pub(super) killed: BTreeSet<String>,
}

/// A `PAUSE` or a `WAIT_CLOSE` that waits for servers to be gone.
struct Drain {
    caller: Caller,
    database: Option<String>,
    is_pause: bool,
    /// The pause is this command's own doing, and so ends if it is cancelled.
    has_paused: bool,
    /// Those that had servers when we last looked at all.
    pools: Vec<PoolId>,
}

impl Commands {
    /// A pause outlasts its caller.
    pub(super) fn forget(&mut self, seat: Seat) {
        self.drains.retain(|drain| drain.caller != Some(seat));
    }

    /// A console waits for servers to be gone.
    pub(super) fn is_draining(&self) -> bool {
        self.drains.iter().any(|drain| drain.caller.is_some())
    }

    fn open(
        &mut self,
        caller: Caller,
        code: &'static str,
        failure: &'static str,
    ) -> Result<Ticket, ErrorResponse> {
        if self.open.len() >= MAX_OPEN {
            return Err(refusal("too many commands are unfinished"));
        }
        self.last_ticket += 1;
        self.open.insert(Ticket(self.last_ticket), (caller, code, failure));
        Ok(Ticket(self.last_ticket))
    }
}

fn refusal(message: impl std::fmt::Display) -> ErrorResponse {
    ErrorResponse::new(sqlstate::PROTOCOL_VIOLATION, message)
}

fn in_words(database: Option<&str>) -> String {
    database.map_or("all databases".into(), |name| format!("database {name:?}"))
}

impl Node {
    /// For a signal. The outcome is logged.
    pub fn command(&mut self, now: Instant, command: Command) {
        self.obey(now, None, command);
        self.tend_succession(now);
    }

    pub(super) fn obey(&mut self, now: Instant, caller: Caller, command: Command) {
        if let Err(error) = self.try_command(now, caller, command) {
            match caller {
                Some(_) => self.reply(caller, Reply::Failed(error)),
                None => tracing::warn!("a signal had no effect: {error}"),
            }
        }
    }

    fn try_command(&mut self, now: Instant, caller: Caller, command: Command) -> Result<(), ErrorResponse> {
        if !self.vet_command(&command)? {
            self.reply(caller, Reply::Done { warnings: Vec::new() });
            return Ok(());
        }
        match command {
            Command::Pause(database) => return self.pause(now, caller, database),
            Command::Resume(database) => self.resume(now, database.as_deref())?,
            Command::Disable(database) => {
                self.check_name("disable", Some(&database), self.headcount.disabled.len())?;
                tracing::info!(database, "new clients are refused");
                self.headcount.disabled.insert(database);
            }
            Command::Enable(database) => {
                if !self.headcount.disabled.remove(&database) {
                    self.check_name("enable", Some(&database), 0)?;
                }
                tracing::info!(database, "new clients are accepted");
            }
            Command::Reconnect(database) => {
                self.check_name("reconnect", database.as_deref(), 0)?;
                tracing::info!(
                    "the servers of {} will be closed once released",
                    in_words(database.as_deref())
                );
                self.broker.recycle(database.as_deref(), false);
                self.broker.forget_absent_hosts(database.as_deref());
                self.enforce(now);
            }
            Command::WaitClose(database) => {
                self.check_name("wait in", database.as_deref(), 0)?;
                self.drain(
                    now,
                    Drain { caller, database, is_pause: false, has_paused: false, pools: Vec::new() },
                );
                return Ok(());
            }
            Command::Kill(database) => {
                self.check_not_paused()?;
                self.check_name("kill", database.as_deref(), self.broker.pauses().databases.len())?;
                tracing::info!("dropping the connections of {}, and pausing", in_words(database.as_deref()));
                match &database {
                    Some(name) => {
                        self.commands.killed.remove(name);
                        self.broker.set_paused(Some(name), true);
                    }
                    None => self.pause_all_in_use(),
                }
                self.kill(now, database.as_deref());
            }
            Command::KillClient(id) => return self.discipline(caller, id, Sanction::Kill),
            Command::CancelClient(id) => return self.discipline(caller, id, Sanction::Cancel),
            Command::Reclaim(peer) => {
                let fleet = self
                    .fleet
                    .as_mut()
                    .ok_or_else(|| refusal("nothing is lent unless limit_scope is fleet"))?;
                fleet.reclaim(now, peer).map_err(refusal)?;
                tracing::warn!(peer, "what this peer held is taken back, as the console asks");
                self.enforce(now);
            }
            Command::Reload => return self.request_change(caller, Change::Reload),
            Command::Set { key, value } => return self.request_change(caller, Change::Set { key, value }),
            Command::Shutdown(mode) => {
                self.reply(caller.filter(|_| mode.is_some()), Reply::Done { warnings: Vec::new() });
                if caller.is_some() {
                    tracing::info!("shutting down, as the console asks");
                }
                match mode {
                    Some(mode) => self.shut_down(now, mode),
                    None => self.requests.push_back(NodeRequest::Exit),
                }
                return Ok(());
            }
        }
        self.confirm(now, caller, Vec::new());
        Ok(())
    }

    /// `named` is the size of the list that the name is about to join.
    fn check_name(&self, verb: &str, database: Option<&str>, named: usize) -> Result<(), ErrorResponse> {
        match database {
            Some(CONSOLE_DATABASE) => {
                Err(refusal(format_args!("cannot {verb} admin db: {CONSOLE_DATABASE}")))
            }
            Some(name) if self.config.entry(name).is_none() => {
                Err(refusal(format_args!("no such database: {name}")))
            }
            Some(_) if named >= MAX_NAMED => {
                Err(refusal(format_args!("cannot {verb} more than {MAX_NAMED} databases")))
            }
            _ => Ok(()),
        }
    }

    fn check_not_paused(&self) -> Result<(), ErrorResponse> {
        if self.broker.pauses().all { Err(refusal("already paused")) } else { Ok(()) }
    }

    fn reply(&mut self, caller: Caller, reply: Reply) {
        if let Some(seat) = caller {
            self.send(seat.worker, ToWorker::Console(seat.conn, reply));
        }
    }

    pub(super) fn confirm(&mut self, now: Instant, caller: Caller, warnings: Vec<String>) {
        if let Some(asker) =
            caller.and_then(|seat| self.await_predecessor(Asker::Confirmation(seat, warnings)))
        {
            self.ask_survey(now, asker);
        }
    }

    fn is_paused(&self, database: Option<&str>) -> bool {
        database.map_or(self.broker.pauses().all, |name| self.broker.pauses().databases.contains(name))
    }

    fn pause(&mut self, now: Instant, caller: Caller, database: Option<String>) -> Result<(), ErrorResponse> {
        let name = database.as_deref();
        self.check_not_paused()?;
        self.check_name("pause", name, self.broker.pauses().databases.len())?;
        tracing::info!("pausing {}", in_words(name));
        let has_paused = !self.is_paused(name);
        self.commands.killed.retain(|killed| Some(&**killed) != name);
        self.broker.set_paused(name, true);
        self.enforce(now);
        self.drain(now, Drain { caller, database, is_pause: true, has_paused, pools: Vec::new() });
        Ok(())
    }

    /// Each by its name, as PgBouncer does, so that each can be resumed by it.
    fn pause_all_in_use(&mut self) {
        let in_use = self.broker.databases().chain(self.book.pools().map(|(database, _)| database));
        let running =
            in_use.chain(self.succession.databases_of_older()).filter(|&name| !self.is_paused(Some(name)));
        let names: BTreeSet<_> = running.map(str::to_owned).collect();
        self.broker.set_each_paused(&names, true);
        self.commands.killed.extend(names);
    }

    fn resume(&mut self, now: Instant, database: Option<&str>) -> Result<(), ErrorResponse> {
        if database.is_none() && !self.is_paused(None) && !self.commands.killed.is_empty() {
            tracing::info!("resuming the databases that were killed");
            self.broker.set_each_paused(&std::mem::take(&mut self.commands.killed), false);
            self.enforce(now);
            return Ok(());
        }
        if !self.is_paused(database) {
            self.check_name("resume", database.filter(|&name| name != CONSOLE_DATABASE), 0)?;
            return Err(match database {
                Some(name) => refusal(format_args!("database {name} is not paused")),
                None => refusal("pooler is not paused"),
            });
        }
        tracing::info!("resuming {}", in_words(database));
        self.commands.killed.retain(|killed| Some(&**killed) != database);
        self.broker.set_paused(database, false);
        self.enforce(now);
        let is_ended = |drain: &mut Drain| drain.is_pause && drain.database.as_deref() == database;
        for drain in self.commands.drains.extract_if(.., is_ended).collect::<Vec<_>>() {
            let error =
                ErrorResponse::new(sqlstate::QUERY_CANCELED, "RESUME came before the servers were closed");
            self.reply(drain.caller, Reply::Failed(error));
        }
        Ok(())
    }

    fn drain(&mut self, now: Instant, drain: Drain) {
        self.commands.drains.push(drain);
        self.check_drains(now);
    }

    pub(super) fn check_drains(&mut self, now: Instant) {
        let broker = &self.broker;
        let is_over = |Drain { pools, database, is_pause, .. }: &mut Drain| {
            while pools.pop_if(|pool| !broker.has_servers(*pool, !*is_pause)).is_some() {}
            if pools.is_empty() {
                *pools = broker.pools_with_servers(database.as_deref(), !*is_pause);
            }
            pools.is_empty() || planted!(ConfirmPauseEarly)
        };
        for drain in self.commands.drains.extract_if(.., is_over).collect::<Vec<_>>() {
            if drain.is_pause {
                tracing::info!("paused {}: no server is open", in_words(drain.database.as_deref()));
            }
            self.confirm(now, drain.caller, Vec::new());
        }
    }

    pub(super) fn cancel_command(&mut self, now: Instant, seat: Seat) {
        let Some(drain) = self.commands.drains.extract_if(.., |drain| drain.caller == Some(seat)).next()
        else {
            return;
        };
        if drain.has_paused {
            self.obey(now, None, Command::Resume(drain.database));
        }
        self.reply(drain.caller, Reply::Failed(ErrorResponse::cancelled()));
    }

    fn discipline(&mut self, caller: Caller, id: u64, sanction: Sanction) -> Result<(), ErrorResponse> {
        let ticket = self.commands.open(caller, sqlstate::PROTOCOL_VIOLATION, "client not found")?;
        self.send(
            WorkerId((id % u64::from(self.workers)) as u16),
            ToWorker::Discipline(ticket, id, sanction),
        );
        Ok(())
    }

    pub(super) fn finish_discipline(&mut self, ticket: Ticket, was_found: bool) {
        let (caller, code, failure) = self.commands.open.remove(&ticket).expect("a ticket is answered once");
        let done = Reply::Done { warnings: Vec::new() };
        self.reply(caller, if was_found { done } else { Reply::Failed(ErrorResponse::new(code, failure)) });
    }

    fn request_change(&mut self, caller: Caller, change: Change) -> Result<(), ErrorResponse> {
        let ticket = match change {
            Change::Reload => self.commands.open(caller, CONFIG_FILE_ERROR, "RELOAD failed")?,
            Change::Set { .. } => self.commands.open(caller, sqlstate::PROTOCOL_VIOLATION, "SET failed")?,
        };
        self.requests.push_back(NodeRequest::Reconfigure(ticket, change));
        Ok(())
    }

    /// Answers a [`NodeRequest::Reconfigure`] with its warnings, or with what was wrong, and logs that.
    pub fn finish_change(&mut self, ticket: Ticket, outcome: Result<Vec<String>, String>) {
        let (caller, code, failure) = self.commands.open.remove(&ticket).expect("a ticket is answered once");
        self.book.count_reload(outcome.is_ok());
        match outcome {
            Ok(warnings) => {
                warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
                tracing::info!("the new configuration is in force");
                // A confirmation waits for no pause between surveys, so the time does not matter.
                self.confirm(Instant::ORIGIN, caller, warnings);
            }
            Err(problem) => {
                tracing::error!("the configuration stays as it was: {problem}");
                self.reply(
                    caller,
                    Reply::Failed(ErrorResponse::new(code, format_args!("{failure}: {problem}"))),
                );
            }
        }
    }
}
