//! Notifications come when they come, so they are compared as one sequence for each client, apart from the replies.

use std::collections::{BTreeSet, VecDeque};

use pgshoal_tests::Message;

#[derive(Clone)]
pub(crate) struct Notification {
    /// Without the sender's process id.
    pub(crate) message: Message,
    pub(crate) is_own: bool,
}

impl Notification {
    pub(crate) fn new(mut message: Message, own_id: &[u8]) -> Self {
        let is_own = message.body.starts_with(own_id);
        message.body[..4].fill(0);
        Self { message, is_own }
    }
}

/// What PostgreSQL has sent to one client, and how far pgshoal has come.
#[derive(Default)]
pub(crate) struct Inbox {
    /// With whether each must come.
    expected: Vec<(Message, bool)>,
    /// Equal notifications, of which some need not come, leave more than one possibility.
    passed: BTreeSet<usize>,
    unmatched: VecDeque<Message>,
}

impl Inbox {
    pub(crate) fn expect(&mut self, notification: &Notification, must_come: bool) {
        self.expected.push((notification.message.clone(), must_come));
    }

    /// None of those that are expected so far has to come.
    pub(crate) fn excuse(&mut self) {
        self.expected.iter_mut().for_each(|(_, must_come)| *must_come = false);
    }

    pub(crate) fn receive(&mut self, message: Message) {
        self.unmatched.push_back(Notification::new(message, &[]).message);
    }

    /// Returns how many have matched, or else the first that has not.
    pub(crate) fn match_received(&mut self) -> Result<usize, Message> {
        let count = self.unmatched.len();
        while let Some(message) = self.unmatched.pop_front() {
            let candidates = self
                .positions()
                .flat_map(|from| from..self.next_owed(from).map_or(self.expected.len(), |at| at + 1));
            let passed: BTreeSet<_> =
                candidates.filter(|&at| self.expected[at].0 == message).map(|at| at + 1).collect();
            if passed.is_empty() {
                return Err(message);
            }
            self.passed = passed;
        }
        Ok(count)
    }

    /// The next that must come.
    pub(crate) fn owed(&self) -> Option<&Message> {
        self.next_owed(self.positions().max()?).map(|at| &self.expected[at].0)
    }

    fn positions(&self) -> impl Iterator<Item = usize> {
        self.passed.iter().copied().chain(self.passed.is_empty().then_some(0))
    }

    fn next_owed(&self, from: usize) -> Option<usize> {
        (from..self.expected.len()).find(|&at| self.expected[at].1)
    }
}
