//! A process that has been replaced has no server for the questions of its last logins, so it asks the new one.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::config::Purpose;
use crate::handover::{Message, records};
use crate::ids::{ConnId, PoolId, Seat, WorkerId};
use crate::login::{Answer, Inquiry, Subject};
use crate::mail::ToWorker;
use crate::marks::Mark;
use crate::node::inquiries::Action;
use crate::node::{Node, Question};
use crate::time::Instant;

type Asked = Box<(Question, Inquiry)>;

/// Those that the new process has not answered. The desks bound their number.
#[derive(Default)]
pub(super) struct Questions {
    last_id: u32,
    open: BTreeMap<u32, Asked>,
}

impl Node {
    pub(in crate::node) fn ask_successor(&mut self, asked: Asked) {
        let questions = &mut self.succession.successor.as_mut().expect("it is yielding").questions;
        questions.last_id = questions.last_id.wrapping_add(1);
        let Inquiry { route, user, subject } = asked.1.clone();
        let id = questions.last_id;
        questions.open.insert(id, asked);
        let message = Message::Inquire {
            id,
            database: route.database,
            asker: route.user,
            user,
            subject: subject.into(),
        };
        self.marks.hit(Mark::InquiryPassedToProcess);
        self.tell(WorkerId::NEWER, &message);
    }

    /// It was waiting for a server on a worker that will get none.
    pub(in crate::node) fn take_back_inquiry(&mut self, now: Instant, asked: Asked, pool: PoolId) {
        self.inquiries.actions.push_back(Action::Ask(asked));
        self.act_on_inquiries(now);
        self.broker.leave(now, pool);
    }

    pub(super) fn ask_again(&mut self, now: Instant, questions: Questions) {
        self.inquiries.actions.extend(questions.open.into_values().map(Action::Ask));
        self.act_on_inquiries(now);
    }

    /// Returns whether it was awaited.
    pub(super) fn hear_answer_of_successor(
        &mut self,
        now: Instant,
        id: u32,
        answer: records::Answer,
    ) -> bool {
        let successor = self.succession.successor.as_mut().expect("it has spoken");
        let Some((question, inquiry)) = successor.questions.open.remove(&id).map(|asked| *asked) else {
            return false;
        };
        self.inquiries.answer(now, question, Answer::restore(answer, &inquiry.subject));
        self.act_on_inquiries(now);
        true
    }

    pub(super) fn hear_inquiry_of_predecessor(
        &mut self,
        now: Instant,
        id: u32,
        [database, asker, user]: [String; 3],
        subject: Subject,
    ) {
        let seat = Seat { worker: WorkerId::OLDER, conn: ConnId { index: id, generation: 0 } };
        let (purpose, sql) = match &subject {
            Subject::Lookup(sql) => (Purpose::Lookups, sql.as_str()),
            Subject::Proof(_) => (Purpose::Proof, ""),
        };
        let Some(route) = self
            .config
            .own_route(&database, &asker, purpose)
            .filter(|_| !self.stopped && !sql.contains('\0'))
        else {
            let answer = Answer::Unavailable("the new process does not serve the database".into());
            return self.send(seat.worker, ToWorker::Answer(seat.conn, answer));
        };
        let interest = Arc::downgrade(&self.succession.predecessor.as_ref().expect("it has spoken").interest);
        let entry = self.config.entry_name(&database);
        self.inquiries.ask(now, (seat, interest), entry, Inquiry { route, user, subject }, &mut self.marks);
        self.act_on_inquiries(now);
    }
}
