//! LISTEN and NOTIFY. Both take effect at commit, and a backend delivers only between transactions.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::Backend;
use super::transaction::Block;
use crate::postgres::SessionId;
use crate::postgres::session::Context;

#[derive(Clone)]
pub(in crate::postgres) struct Notification {
    sender: SessionId,
    database: Rc<str>,
    channel: Rc<str>,
    payload: Rc<str>,
}

#[derive(Default)]
pub(super) struct Listener {
    channels: BTreeSet<Rc<str>>,
    /// For any channel: PostgreSQL looks at the channel only when it delivers.
    unread: Vec<Notification>,
}

/// What a transaction will do if it commits.
#[derive(Default)]
pub(super) struct ListenChanges {
    unlisten_all: bool,
    listen: Vec<Rc<str>>,
    notify: Vec<(Rc<str>, Rc<str>)>,
}

/// Each returns its command tag.
impl ListenChanges {
    pub(super) fn listen(&mut self, channel: Rc<str>) -> &'static str {
        self.listen.push(channel);
        "LISTEN"
    }

    pub(super) fn unlisten_all(&mut self) -> &'static str {
        self.unlisten_all = true;
        self.listen.clear();
        "UNLISTEN"
    }

    pub(super) fn notify(&mut self, channel: Rc<str>, payload: Rc<str>) -> &'static str {
        let notification = (channel, payload);
        if !self.notify.contains(&notification) {
            self.notify.push(notification);
        }
        "NOTIFY"
    }
}

impl Backend {
    pub(super) fn commit_listen_changes(&mut self, changes: ListenChanges, context: &mut Context<'_>) {
        let Listener { channels, unread } = &mut self.listener;
        if changes.unlisten_all {
            channels.clear();
        }
        channels.extend(changes.listen);
        for (channel, payload) in changes.notify {
            let notification =
                Notification { sender: context.session, database: self.database.clone(), channel, payload };
            unread.push(notification.clone());
            context.world.notifications.push(notification);
        }
        if channels.is_empty() {
            unread.clear();
        }
    }

    /// Takes note of what other sessions have committed. Returns whether there is anything to deliver.
    pub(in crate::postgres) fn hear(&mut self, own: SessionId, notifications: &[Notification]) -> bool {
        if !self.listener.channels.is_empty() {
            let foreign =
                notifications.iter().filter(|heard| heard.sender != own && heard.database == self.database);
            self.listener.unread.extend(foreign.cloned());
        }
        !self.listener.unread.is_empty()
    }

    /// Returns whether there was anything to look at.
    pub(super) fn deliver_notifications(&mut self, context: &mut Context<'_>) -> bool {
        if self.transaction.block != Block::None || self.listener.unread.is_empty() {
            return false;
        }
        for Notification { sender, channel, payload, .. } in self.listener.unread.drain(..) {
            if self.listener.channels.contains(&channel) {
                context.outbox.message(b'A', |body| body.u32(sender.0).string(&channel).string(&payload));
            }
        }
        true
    }
}
