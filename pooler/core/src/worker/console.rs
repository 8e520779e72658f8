//! A client of the console: its session reads and answers, and we fetch what that asks for.

use std::time::Duration;

use super::admission::{Admission, Visitor};
use super::enforcing::Farewell;
use super::greeting::encode_ending;
use super::{Output, Role, Worker};
use crate::cancel::{CancelKey, KeyId};
use crate::census::{Listing, SocketRow};
use crate::config::{CONSOLE_DATABASE, Config};
use crate::console::{Command, Context, Reply, Request, Session, encode_parameters, rank_of};
use crate::handover::records::{self, Parcel};
use crate::handover::{SocketName, Standing};
use crate::ids::{ConnId, Seat, WorkerId};
use crate::mail::{ToNode, ToWorker, WorkerMail};
use crate::time::Instant;
use crate::wire::{ErrorResponse, encode};

/// After this much output, and after each page of a listing, the worker's other connections have a turn.
const BURST_BYTES: usize = 32 * 1024;
const TURN: Duration = Duration::from_millis(1);
/// How often a listing looks whether its client is reading again.
const BLOCKED_RETRY: Duration = Duration::from_millis(20);

pub(super) struct Console {
    session: Session,
    key: KeyId,
    pub(super) visitor: Visitor,
    pub(super) application_name: String,
    pub(super) last_request: Instant,
    awaited: Awaited,
    burst: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    Nothing,
    Turn,
    Reply,
    /// From this worker and this place in its table. The timer asks for it.
    Page(Listing, WorkerId, usize),
}

impl Console {
    pub(super) fn can_move(&self) -> bool {
        !self.is_busy() && self.session.can_move()
    }

    pub(super) fn is_busy(&self) -> bool {
        self.awaited != Awaited::Nothing
    }

    /// The rank is looked up each time, so that a reload takes it away at once.
    fn context<'a>(&self, config: &'a Config) -> Context<'a> {
        Context { config, rank: rank_of(config, &self.visitor.user, self.visitor.peer.is_owner(config)) }
    }
}

impl Worker {
    pub(super) fn open_console(&mut self, now: Instant, id: ConnId, key: CancelKey) {
        let Some(Admission { visitor, startup, has_hung_up, .. }) = self.take_admission(id) else {
            return self.tell_node(ToNode::LeaveConsole(id, key.id()));
        };
        if self.config.log_connections {
            tracing::info!(client = %visitor.peer, database = CONSOLE_DATABASE, user = &*visitor.user, "client connected");
        }
        let (session, application_name, awaited) =
            (Session::default(), startup.application_name(), Awaited::Nothing);
        let console = Console {
            session,
            key: key.id(),
            visitor,
            application_name,
            last_request: now,
            awaited,
            burst: 0,
        };
        self.conns.replace_role(id, Role::Console(Box::new(console)));
        self.mind_departure(id);
        self.arm(id, None);
        self.outbox.send(id, |out| {
            encode::authentication_ok(out);
            encode_parameters(out);
            encode_ending(&self.config, &key, out);
        });
        self.to_reread.push_back(id);
        if self.stopping {
            self.dismiss_console(now, id, &Farewell::Shutdown.error());
        } else if has_hung_up {
            // Its EOF is not reported again.
            self.reread(now, id);
            if let Some(Role::Console(_)) = self.conns.role(id) {
                self.drop_console(id);
            }
        }
    }

    pub(super) fn read_console(&mut self, now: Instant, id: ConnId, input: &[u8]) -> usize {
        if self.conns.live(id).blocked || self.conns.console(id).is_busy() {
            return 0;
        }
        let console = self.conns.console(id);
        let context = console.context(&self.config);
        console.last_request = now;
        let progress = self.outbox.send(id, |out| {
            let before = out.len();
            let progress = console.session.handle_bytes(input, context, out);
            console.burst += out.len() - before;
            progress
        });
        let progress = match progress {
            Ok(progress) => progress,
            Err(error) => {
                self.dismiss_console(now, id, &error);
                return input.len();
            }
        };
        console.awaited = Awaited::Reply;
        match progress.outcome {
            None if console.burst < BURST_BYTES => console.awaited = Awaited::Nothing,
            None => {
                (console.awaited, console.burst) = (Awaited::Turn, 0);
                self.arm(id, now + TURN);
            }
            Some(Request::Census) => self.tell_node(ToNode::AskCensus(id)),
            Some(Request::Command(command)) => {
                log_command(&console.visitor, &command);
                self.tell_node(ToNode::Command(id, command));
            }
            Some(Request::Listing(listing)) => {
                console.awaited = Awaited::Page(listing, WorkerId(0), 0);
                self.continue_console(now, id);
            }
            Some(Request::Terminate) => {
                self.leave_console(id);
                self.linger(now, id);
                return input.len();
            }
        }
        progress.consumed
    }

    pub(super) fn continue_console(&mut self, now: Instant, id: ConnId) {
        let awaited = self.conns.console(id).awaited;
        match awaited {
            Awaited::Page(..) if self.conns.live(id).blocked => self.arm(id, now + BLOCKED_RETRY),
            Awaited::Page(listing, worker, from) => {
                let ask = ToWorker::List(Seat { worker: self.id, conn: id }, listing, from);
                self.outbox.push(Output::ToWorker(worker, WorkerMail(ask)));
            }
            _ => {
                self.conns.console(id).awaited = Awaited::Nothing;
                self.to_reread.push_back(id);
            }
        }
    }

    pub(super) fn answer_console(&mut self, id: ConnId, reply: Reply) {
        let Some(Role::Console(console)) = self.conns.role(id) else { return };
        if !matches!(reply, Reply::Page(_)) {
            console.awaited = Awaited::Nothing;
            self.to_reread.push_back(id);
        }
        let context = console.context(&self.config);
        self.outbox.send(id, |out| console.session.handle_reply(reply, context, out));
    }

    pub(super) fn show_page(&mut self, now: Instant, id: ConnId, rows: Vec<SocketRow>, next: Option<usize>) {
        let Some(Role::Console(console)) = self.conns.role(id) else { return };
        let Awaited::Page(listing, worker, _) = console.awaited else { unreachable!("a page was asked for") };
        let worker = WorkerId(worker.0 + u16::from(next.is_none()));
        console.awaited = Awaited::Page(listing, worker, next.unwrap_or(0));
        self.answer_console(id, Reply::Page(rows));
        match (worker.0 < self.workers, next) {
            (false, _) => self.answer_console(id, Reply::Done { warnings: Vec::new() }),
            (true, None) => self.continue_console(now, id),
            (true, Some(_)) => self.arm(id, now + TURN),
        }
    }

    pub(super) fn dismiss_console(&mut self, now: Instant, id: ConnId, error: &ErrorResponse) {
        self.outbox.send(id, |out| error.encode_fatal(out));
        self.leave_console(id);
        self.linger(now, id);
    }

    pub(super) fn send_console(&mut self, id: ConnId) {
        let (connection, Role::Console(console)) = self.take_connection(id) else { unreachable!() };
        let Console { session, key, visitor, application_name, .. } = *console;
        let (visitor, statements) = (visitor.into_record(), session.into_record());
        let record =
            records::Console { connection, visitor, key: Default::default(), application_name, statements };
        self.send_parcel(
            vec![id],
            Parcel::Console(Box::new(record)),
            Standing { key: Some(key), ..Standing::default() },
        );
    }

    pub(super) fn inherit_console(
        &mut self,
        now: Instant,
        socket: SocketName,
        record: records::Console,
        key: KeyId,
    ) -> ConnId {
        let console = Console {
            session: Session::restore(&record.statements),
            key,
            visitor: Visitor::restore(record.visitor),
            application_name: record.application_name,
            last_request: now,
            awaited: Awaited::Nothing,
            burst: 0,
        };
        let id = self.attach(socket, record.connection, Role::Console(Box::new(console)));
        self.tell_node(ToNode::Arrived(key, id));
        id
    }

    pub(super) fn drop_console(&mut self, id: ConnId) {
        self.leave_console(id);
        self.close(id);
    }

    fn leave_console(&mut self, id: ConnId) {
        let &mut Console { key, ref visitor, .. } = self.conns.console(id);
        if self.config.log_disconnections {
            tracing::info!(client = %visitor.peer, database = CONSOLE_DATABASE, user = &*visitor.user, "client disconnected");
        }
        self.tell_node(ToNode::LeaveConsole(id, key));
    }
}

/// Who did what.
fn log_command(visitor: &Visitor, command: &Command) {
    tracing::info!(client = %visitor.peer, user = &*visitor.user, "console command: {command}");
}
