//! One direct connection: what it is owed, and what it may safely send next.

use std::collections::HashMap;
use std::net::Shutdown;

use pgshoal_tests::{Client, Message, Reply};

use crate::conversation::{Claim, Name, Request, Step};
use crate::differences::avoided;
use crate::notifications::Notification;
use crate::pins::Pin;

/// A request, and all that PostgreSQL said to it.
#[derive(Clone)]
pub(crate) struct Exchange {
    pub(crate) request: Request,
    /// The SQL that a Query or an Execute ran, or tried to.
    pub(crate) text: String,
    /// Without the notifications.
    pub(crate) reply: Reply,
    pub(crate) notifications: Vec<Notification>,
    /// So many of them came before any other message.
    pub(crate) early: usize,
    pub(crate) is_skipped: bool,
    pub(crate) before: History,
}

impl Exchange {
    pub(crate) fn completes(&self, command: &str) -> bool {
        self.reply.tagged(b'C').any(|tag| tag.body.strip_suffix(&[0]) == Some(command.as_bytes()))
    }
}

/// What a session has been through, as far as intended differences depend on it.
#[derive(Clone, Copy)]
pub(crate) struct History {
    /// That of the last ReadyForQuery.
    pub(crate) status: char,
    /// How many statements were bound or described since then.
    pub(crate) uses_in_batch: usize,
    /// Since the transaction last worked.
    pub(crate) has_failed_bind: bool,
    /// In this transaction: a Describe of a statement, a RESET, or a SET that may have been one.
    pub(crate) has_described_or_reset: bool,
}

impl History {
    fn note(&mut self, request: &Request, reply: &Reply) {
        let tags = reply.tags();
        self.uses_in_batch += usize::from(tags.contains(['2', 't']));
        self.has_failed_bind |= request.tag() == b'B' && tags.ends_with('E');
        self.has_described_or_reset |=
            tags.starts_with('t') || reply.tagged(b'C').any(|tag| tag.body.ends_with(b"SET\0"));
        if let Some(status) = reply.status() {
            (self.status, self.uses_in_batch) = (status, 0);
            self.has_failed_bind &= status == 'E';
            self.has_described_or_reset &= status != 'I';
        }
    }
}

pub(crate) struct Session {
    client: Client,
    history: History,
    batch_is_open: bool,
    is_skipping: bool,
    began_copy: bool,
    has_executed_in_batch: bool,
    /// The unnamed portal may be the one that a failed Query left behind.
    portal_is_stale: bool,
    statements: HashMap<Name, String>,
    portals: HashMap<Name, String>,
    pub(crate) claim: Claim,
    pub(crate) pin: Pin,
}

impl Session {
    pub(crate) fn new(client: Client) -> Self {
        Self {
            client,
            history: History {
                status: 'I',
                uses_in_batch: 0,
                has_failed_bind: false,
                has_described_or_reset: false,
            },
            batch_is_open: false,
            is_skipping: false,
            began_copy: false,
            has_executed_in_batch: false,
            portal_is_stale: false,
            statements: HashMap::new(),
            portals: HashMap::new(),
            claim: Claim::default(),
            pin: Pin::None,
        }
    }

    /// Returns once its backend has let go of everything.
    pub(crate) fn leave(&mut self) {
        self.client.socket().shutdown(Shutdown::Write).expect("an open socket");
        self.client.read_to_end();
    }

    pub(crate) fn batch_is_open(&self) -> bool {
        self.batch_is_open
    }

    pub(crate) fn holds_server(&self) -> bool {
        self.batch_is_open || self.history.status != 'I'
    }

    pub(crate) fn play(&mut self, steps: &[Step]) -> Vec<Exchange> {
        let mut requests = self.made_safe(steps);
        if requests.last().is_some_and(|last| !b"SQFH".contains(&last.tag())) {
            requests.push(Request::Flush);
        }
        self.client.send(&requests.iter().map(Request::bytes).collect::<Vec<_>>().concat());
        let exchanges = requests.into_iter().map(|request| self.read_answer(request)).collect();
        let claims = steps.iter().map(|step| step.claim).chain([self.claim]);
        self.claim = claims.max().filter(|_| self.holds_server()).unwrap_or_default();
        exchanges
    }

    /// PostgreSQL 18 can lose a write when a Query follows an Execute with no Sync or BEGIN, and crashes on
    /// an Execute of the portal of a failed Query. This keeps clear of both, and of some intended differences.
    fn made_safe(&mut self, steps: &[Step]) -> Vec<Request> {
        let (mut requests, mut may_be_stale, mut is_bound) = (Vec::new(), self.portal_is_stale, false);
        let mut has_used = self.history.uses_in_batch > 0;
        for step in steps {
            let first = &step.requests[0];
            if (self.has_executed_in_batch && b"QF".contains(&first.tag()))
                || avoided::needs_a_sync_first(first, self.has_executed_in_batch, has_used)
            {
                has_used = false;
                requests.push(Request::Sync);
                self.has_executed_in_batch = false;
            }
            for request in &step.requests {
                match request {
                    Request::Execute("", _) | Request::DescribePortal("") if may_be_stale && !is_bound => {
                        continue;
                    }
                    Request::Execute(..) => self.has_executed_in_batch = true,
                    Request::Bind { portal: "", .. } => is_bound = true,
                    Request::Query(_) => (may_be_stale, is_bound) = (true, false),
                    Request::Sync => (self.has_executed_in_batch, is_bound) = (false, false),
                    _ => {}
                }
                has_used = (has_used || b"BD".contains(&request.tag())) && *request != Request::Sync;
                requests.push(request.clone());
            }
        }
        requests
    }

    fn read_answer(&mut self, request: Request) -> Exchange {
        let (tag, before) = (request.tag(), self.history);
        let is_skipped = self.is_skipping && tag != b'S';
        let last_tags: &[u8] = match tag {
            _ if is_skipped || (request == Request::SyncInCopy && self.began_copy) => b"",
            b'S' | b'Q' | b'F' => b"Z",
            b'P' | b'B' | b'C' => b"123E",
            b'H' if request != Request::Flush => b"E",
            b'D' => b"TnE",
            b'E' => b"CIsE",
            _ => b"",
        };
        let mut reply = Reply::default();
        while !last_tags.is_empty() && reply.0.last().is_none_or(|last| !last_tags.contains(&last.tag)) {
            let message = self.client.read();
            reply.0.push(message.unwrap_or_else(|| panic!("PostgreSQL closed at {request:?}: {reply:?}")));
        }
        let early = reply.0.iter().take_while(|message| message.tag == b'A').count();
        let notifications = reply.0.extract_if(.., |message| message.tag == b'A');
        let notifications =
            notifications.map(|it| Notification::new(it, &self.client.key().0[..4])).collect();
        self.history.note(&request, &reply);
        self.began_copy = reply.tagged(b'G').next().is_some();
        if let Some(last) = reply.0.last() {
            self.settle(&request, last);
        }
        let text = self.follow_text(&request, &reply).unwrap_or_default();
        let exchange = Exchange { request, text, reply, notifications, early, is_skipped, before };
        self.pin = self.pin.max(Pin::after(&exchange));
        exchange
    }

    fn follow_text(&mut self, request: &Request, reply: &Reply) -> Option<String> {
        // PostgreSQL compares only so much of a name.
        let cut = |name: Name| &name[..name.len().min(63)];
        match (request, reply.0.last()?.tag) {
            (Request::Query(text), _) => return Some(text.clone()),
            (Request::Execute(portal, _), _) => return self.portals.get(portal).cloned(),
            (Request::Parse(name, text, _), b'1') => self.statements.insert(cut(name), text.clone()),
            (Request::Bind { portal, statement, .. }, b'2') => {
                self.portals.insert(portal, self.statements.get(cut(statement))?.clone())
            }
            _ => None,
        };
        None
    }

    fn settle(&mut self, request: &Request, last: &Message) {
        (self.batch_is_open, self.is_skipping) = (last.tag != b'Z', last.tag == b'E');
        match request {
            Request::Bind { portal: "", .. } if last.tag == b'2' => self.portal_is_stale = false,
            Request::Query(_) => self.portal_is_stale = self.history.status == 'E',
            _ => {}
        }
    }
}
