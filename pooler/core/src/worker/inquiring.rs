//! Putting the node's question to a server: it waits in a pool of its own, as a client would.

use super::closing::Exit;
use super::pools::pool_in;
use super::server::{Chore, Use};
use super::{Role, Worker};
use crate::config::Secret;
use crate::ids::{ConnId, PoolId};
use crate::login::{Answer, Appearance, Inquiry, MAX_SCRAM_ITERATIONS, Subject};
use crate::mail::ToNode;
use crate::marks::Mark;
use crate::node::Question;
use crate::pool::Membership;
use crate::relay::Errand;
use crate::time::Instant;
use crate::wire::{ErrorResponse, Reader, WireError, encode, sqlstate};

/// It has a place among the connections, and no socket.
pub(super) struct Inquirer {
    pub(super) pool: PoolId,
    question: Question,
    inquiry: Inquiry,
    since: Instant,
    server: Option<ConnId>,
    is_retrying: bool,
}

impl Worker {
    pub(super) fn inquire(
        &mut self,
        now: Instant,
        question: Question,
        inquiry: Inquiry,
        membership: Membership,
    ) {
        let pool = membership.pool;
        self.enter_pool(membership);
        // A look-up goes ahead of all clients for a slot under the shared limits.
        let is_lookup = matches!(inquiry.subject, Subject::Lookup(_));
        let since = if is_lookup { Instant::ORIGIN } else { now };
        let inquirer = Inquirer { pool, question, inquiry, since, server: None, is_retrying: false };
        let id = self.conns.insert(now, Role::Inquirer(Box::new(inquirer)));
        self.arm_inquiry(now, id);
        self.queue_inquirer(id);
        if self.stopping {
            self.give_up_inquiry(id, "the pooler is shutting down");
        }
    }

    fn arm_inquiry(&mut self, now: Instant, id: ConnId) {
        let timeout = self.config.server_connect_timeout.or(self.config.client_login_timeout);
        self.arm(id, timeout.map(|timeout| now + timeout));
    }

    /// Logins sit out a pause, for as long as their own timeout lets them.
    pub(super) fn time_out_inquiry(&mut self, now: Instant, id: ConnId) {
        let terms = &pool_in(&mut self.pools, self.conns.inquirer(id).pool).terms;
        match terms.is_paused && !terms.is_retired {
            true => self.arm_inquiry(now, id),
            false => self.give_up_inquiry(id, "no server answered within server_connect_timeout"),
        }
    }

    fn queue_inquirer(&mut self, id: ConnId) {
        let inquirer = self.conns.inquirer(id);
        inquirer.server = None;
        pool_in(&mut self.pools, inquirer.pool).queue.push_waiter(id, inquirer.since);
        self.to_settle.push(inquirer.pool);
    }

    pub(super) fn serve_inquirer(&mut self, now: Instant, id: ConnId, server: ConnId) {
        let inquirer = self.conns.inquirer(id);
        inquirer.server = Some(server);
        let Inquiry { user, subject: Subject::Lookup(sql), .. } = &inquirer.inquiry else {
            self.marks.hit(Mark::PasswordProven);
            self.answer_inquiry(id, Answer::Verified(true));
            return self.retire(now, server, &"it has proved a password", Exit::Quiet);
        };
        self.outbox.send(server, |out| {
            encode::parse(out, b"", &[sql.as_bytes(), encode::NO_TYPES]);
            encode::bind(out, b"", b"", &[Some(user.as_bytes())]);
            encode::execute(out, b"");
            encode::sync(out);
        });
        self.start_errand(now, server, Chore::Lookup { inquirer: Some(id) });
    }

    pub(super) fn finish_lookup(&mut self, id: ConnId, errand: &Errand) {
        self.marks.hit(Mark::UserLookedUp);
        let found = match (errand.error(), errand.rows()) {
            (Some(error), _) => Err(error.to_string()),
            (None, (0, _)) => Ok(None),
            (None, (1, row)) => secret_in(row, &self.conns.inquirer(id).inquiry.user),
            (None, (count, _)) => Err(format!("expected one row, got {count}")),
        };
        let answer = match found {
            Ok(secret) => Answer::Found { secret, usual: Appearance::DEFAULT, has_database: true },
            Err(cause) => Answer::Unavailable(format!("auth_query: {cause}")),
        };
        self.answer_inquiry(id, answer);
    }

    /// A server that sat idle may have died unnoticed, so the question is put once more.
    pub(super) fn lose_lookup(&mut self, id: ConnId, error: &ErrorResponse) {
        match std::mem::replace(&mut self.conns.inquirer(id).is_retrying, true) {
            true => self.answer_inquiry(id, Answer::Unavailable(format!("auth_query: {error}"))),
            false => self.queue_inquirer(id),
        }
    }

    /// No server could be opened for it.
    pub(super) fn fail_inquirer(&mut self, id: ConnId, error: &ErrorResponse) {
        use sqlstate::*;
        let is_among = |codes: &[&str]| codes.iter().any(|code| error.has_code(code));
        let answer = match self.conns.inquirer(id).inquiry.subject {
            Subject::Lookup(_) if is_among(&[INVALID_CATALOG_NAME]) => Answer::no_database(),
            Subject::Lookup(_) => Answer::Unavailable(format!("auth_user cannot log in: {error}")),
            Subject::Proof(_) if is_among(&[INVALID_PASSWORD, INVALID_AUTHORIZATION]) => {
                Answer::Verified(false)
            }
            // The server says these only to one who has the password, or to everybody.
            Subject::Proof(_)
                if is_among(&[INVALID_CATALOG_NAME, INSUFFICIENT_PRIVILEGE, TOO_MANY_CONNECTIONS]) =>
            {
                Answer::Refused(error.clone())
            }
            Subject::Proof(_) => Answer::Unavailable(format!("passthrough: {error}")),
        };
        self.withdraw_inquirer(id);
        self.answer_inquiry(id, answer);
    }

    /// On a worker that is being vacated. Returns false if it has a server.
    pub(super) fn return_inquiry(&mut self, id: ConnId) -> bool {
        if self.conns.inquirer(id).server.is_some() {
            return false;
        }
        self.withdraw_inquirer(id);
        let Role::Inquirer(inquirer) = self.remove(id).role else { unreachable!() };
        self.tell_node(ToNode::InquiryReturned(
            Box::new((inquirer.question, inquirer.inquiry)),
            inquirer.pool,
        ));
        true
    }

    pub(super) fn give_up_inquiry(&mut self, id: ConnId, reason: &str) {
        self.withdraw_inquirer(id);
        self.answer_inquiry(id, Answer::Unavailable(reason.into()));
    }

    fn withdraw_inquirer(&mut self, id: ConnId) {
        let &mut Inquirer { pool, since, server, .. } = self.conns.inquirer(id);
        match server.map(|server| &mut self.conns.server(server).usage) {
            // Its reply is still owed.
            Some(Use::Errand(_, Chore::Lookup { inquirer })) => *inquirer = None,
            Some(_) => unreachable!("an inquirer's server runs its look-up"),
            None => {
                self.pool(pool).queue.remove_waiter(id, since);
                self.to_settle.push(pool);
            }
        }
    }

    fn answer_inquiry(&mut self, id: ConnId, answer: Answer) {
        let Role::Inquirer(inquirer) = self.remove(id).role else { unreachable!() };
        self.tell_node(ToNode::Inquired(Box::new(inquirer.question), inquirer.pool, answer));
    }
}

/// Reads a DataRow of a name and a secret.
fn secret_in(row: &[u8], user: &str) -> Result<Option<Secret>, String> {
    fn column<'a>(reader: &mut Reader<'a>) -> Result<Option<&'a [u8]>, WireError> {
        match reader.u32()? {
            u32::MAX => Ok(None),
            length => reader.bytes(length as usize).map(Some),
        }
    }
    let mut reader =
        Reader::new(row.strip_prefix(&[0, 2]).ok_or("expected two columns, a name and a secret")?);
    match column(&mut reader)
        .and_then(|name| Ok((name, column(&mut reader)?)))
        .map_err(|error| error.to_string())?
    {
        (None, _) => Ok(None),
        (Some(name), _) if name != user.as_bytes() => {
            Err("it returned another user than it was asked for".into())
        }
        (Some(_), secret) => (str::from_utf8(secret.unwrap_or_default()).ok().and_then(Secret::from_stored))
            // Any role can store any verifier for itself.
            .filter(|secret| !matches!(secret, Secret::Scram(verifier) if verifier.iterations > MAX_SCRAM_ITERATIONS))
            .map(Some)
            .ok_or_else(|| "the secret is damaged, not valid UTF-8, or has too many iterations".into()),
    }
}
