//! LISTEN and NOTIFY. Both take effect at commit, and a backend delivers only between transactions.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::Backend;
use super::transaction::Block;
use crate::postgres::session::Context;
use crate::postgres::{Event, SessionId, Tag};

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

impl Listener {
    pub(super) fn is_listening(&self) -> bool {
        !self.channels.is_empty()
    }
}

/// What a transaction will do if it commits.
#[derive(Clone, Default)]
pub(super) struct ListenChanges {
    /// Whose statement it was, its channel or else all, and whether it listens.
    subscriptions: Vec<(Option<Tag>, Option<Rc<str>>, bool)>,
    notify: Vec<(Rc<str>, Rc<str>)>,
}

/// Each returns its command tag.
impl ListenChanges {
    pub(super) fn listen(&mut self, tag: Option<Tag>, channel: Rc<str>) -> &'static str {
        self.subscriptions.push((tag, Some(channel), true));
        "LISTEN"
    }

    pub(super) fn unlisten(&mut self, tag: Option<Tag>, channel: Option<Rc<str>>) -> &'static str {
        self.subscriptions.push((tag, channel, false));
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
        for (tag, channel, is_on) in changes.subscriptions {
            match &channel {
                Some(channel) if is_on => _ = channels.insert(channel.clone()),
                Some(channel) => _ = channels.remove(channel),
                None => channels.clear(),
            }
            tag.into_iter()
                .for_each(|tag| context.emit(Event::Subscribed { tag, channel: channel.clone(), is_on }));
        }
        for (channel, payload) in changes.notify {
            let session = context.session;
            context.emit(Event::Notified { session, channel: channel.clone(), payload: payload.clone() });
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
