//! What a session has beyond its transaction, and how that follows transactions and savepoints.

use std::rc::Rc;

use super::error::{Error, Result};
use super::outbox::Outbox;
use super::settings::{self, Settings};

/// State that is bound to one backend. A session has at most one object of each kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holding {
    AdvisoryLock,
    TemporaryTable,
    HeldCursor,
    SqlPrepare,
    Library,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Holdings {
    /// How often the one advisory lock is held.
    pub locks: u8,
    /// With the role that owns it, unless that is a superuser.
    pub table: Option<Option<u8>>,
    pub has_cursor: bool,
    pub has_prepared: bool,
    pub has_library: bool,
}

impl Holding {
    pub const ALL: [Self; 5] =
        [Self::AdvisoryLock, Self::TemporaryTable, Self::HeldCursor, Self::SqlPrepare, Self::Library];
}

impl Holdings {
    pub fn has(self, holding: Holding) -> bool {
        match holding {
            Holding::AdvisoryLock => self.locks > 0,
            Holding::TemporaryTable => self.table.is_some(),
            Holding::HeldCursor => self.has_cursor,
            Holding::SqlPrepare => self.has_prepared,
            Holding::Library => self.has_library,
        }
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }
}

#[derive(Clone)]
struct Snapshot {
    current: Settings,
    after_commit: Settings,
    /// By the index of a setting: the session has set it. As `current` and `after_commit`.
    assigned: [u32; 2],
    holdings: Holdings,
}

pub(crate) struct SessionData {
    now: Snapshot,
    after_rollback: Snapshot,
    savepoints: Vec<(Rc<str>, Snapshot)>,
    at_login: Settings,
    reported: Option<Settings>,
    /// By index: custom settings that have ever been named, and so read as empty rather than as unknown.
    placeholders: u32,
    /// The pooler's own custom settings, which the model can set only locally.
    scratch: Vec<(String, Rc<str>)>,
}

impl SessionData {
    pub(crate) fn new(at_login: Settings) -> Self {
        let (current, after_commit) = (at_login.clone(), at_login.clone());
        let now = Snapshot { current, after_commit, assigned: [0; 2], holdings: Holdings::default() };
        let (savepoints, reported, placeholders, scratch) = Default::default();
        Self { after_rollback: now.clone(), now, savepoints, at_login, reported, placeholders, scratch }
    }

    pub(crate) fn current(&self) -> &Settings {
        &self.now.current
    }

    pub(crate) fn holdings(&self) -> Holdings {
        self.now.holdings
    }

    /// Without a value, goes back to the one that the session logged in with.
    pub(super) fn set(&mut self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        self.now.current.check_permission(name, value)?;
        self.assign(name, value, local)
    }

    /// Follows a SET or RESET that a server has accepted.
    pub(crate) fn follow(&mut self, name: &str, value: Option<&str>, local: bool) {
        self.assign(name, value, local).expect("the server has accepted it");
    }

    fn assign(&mut self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        let (index, now) = (settings::index(name)?, &mut self.now);
        now.current = match value {
            Some(value) => now.current.assign(name, value)?,
            None => now.current.copying(index, &self.at_login),
        };
        if !local {
            now.after_commit = now.after_commit.copying(index, &now.current);
        }
        for assigned in &mut now.assigned[..if local { 1 } else { 2 }] {
            *assigned = *assigned & !(1 << index) | u32::from(value.is_some()) << index;
        }
        self.placeholders |= 1 << index;
        Ok(())
    }

    /// `None` if there is no such setting.
    pub(super) fn read(&self, name: &str) -> Option<Rc<str>> {
        let index = settings::index(name).ok()?;
        let is_known = !name.contains('.') || self.placeholders & 1 << index != 0;
        is_known.then(|| self.now.current.at(index).clone())
    }

    /// As `pg_settings` gives it, if that lists the setting.
    pub(super) fn source(&self, name: &str) -> Option<&'static str> {
        let index = settings::index(name).ok().filter(|&index| settings::is_listed(index))?;
        Some(match self.now.assigned[0] & 1 << index != 0 {
            true => "session",
            false if self.at_login.is_default(index) => "default",
            false => "client",
        })
    }

    /// These two are the server's, whatever becomes of the transaction.
    pub(super) fn follow_host(&mut self, is_standby: bool, is_read_only: bool) {
        let saved = self.savepoints.iter_mut().map(|(_, snapshot)| snapshot);
        let snapshots = saved.chain([&mut self.now, &mut self.after_rollback]);
        let all =
            snapshots.flat_map(|it| [&mut it.current, &mut it.after_commit]).chain([&mut self.at_login]);
        all.for_each(|settings| *settings = settings.on_host(is_standby, is_read_only));
    }

    pub(crate) fn reset_all(&mut self) {
        let now = &mut self.now;
        now.current = self.at_login.with_identity_of(&now.current);
        now.after_commit = self.at_login.with_identity_of(&now.after_commit);
        now.assigned = [0; 2];
    }

    /// Nothing unloads a library.
    pub(crate) fn discard_all(&mut self) {
        let holdings = Holdings { has_library: self.now.holdings.has_library, ..Holdings::default() };
        let (current, after_commit) = (self.at_login.clone(), self.at_login.clone());
        self.now = Snapshot { current, after_commit, assigned: [0; 2], holdings };
        self.commit();
    }

    /// For a statement that has succeeded.
    pub(crate) fn acquire(&mut self, holding: Holding) {
        match holding {
            Holding::TemporaryTable => self.now.holdings.table = Some(self.now.current.plain_role()),
            Holding::HeldCursor => self.now.holdings.has_cursor = true,
            Holding::AdvisoryLock => self.for_good(|it| it.locks = it.locks.saturating_add(1)),
            Holding::SqlPrepare => self.for_good(|it| it.has_prepared = true),
            Holding::Library => self.for_good(|it| it.has_library = true),
        }
    }

    pub(crate) fn release(&mut self, holding: Holding) {
        match holding {
            Holding::TemporaryTable => self.now.holdings.table = None,
            Holding::HeldCursor => self.for_good(|it| it.has_cursor = false),
            Holding::AdvisoryLock => self.for_good(|it| it.locks = it.locks.saturating_sub(1)),
            Holding::SqlPrepare => self.for_good(|it| it.has_prepared = false),
            Holding::Library => {}
        }
    }

    /// No rollback undoes the change.
    fn for_good(&mut self, change: impl Fn(&mut Holdings)) {
        let saved = self.savepoints.iter_mut().map(|(_, snapshot)| snapshot);
        saved.chain([&mut self.now, &mut self.after_rollback]).for_each(|it| change(&mut it.holdings));
    }

    pub(crate) fn commit(&mut self) {
        self.end_transaction();
        (self.now.current, self.now.assigned[0]) = (self.now.after_commit.clone(), self.now.assigned[1]);
        self.after_rollback = self.now.clone();
    }

    pub(crate) fn roll_back(&mut self) {
        self.end_transaction();
        self.now = self.after_rollback.clone();
    }

    fn end_transaction(&mut self) {
        self.savepoints.clear();
        self.scratch.iter_mut().filter(|(_, value)| !value.is_empty()).for_each(|it| it.1 = "".into());
    }

    pub(crate) fn save(&mut self, name: &str) {
        self.savepoints.push((name.into(), self.now.clone()));
    }

    /// How many savepoints lie outside the newest of that name.
    pub(crate) fn depth_of(&self, name: &str) -> Option<usize> {
        self.savepoints.iter().rposition(|(saved, _)| &**saved == name)
    }

    pub(crate) fn forget_savepoints(&mut self, depth: usize) {
        self.savepoints.truncate(depth);
    }

    /// To the newest savepoint, which stays, or else to the start of the transaction.
    pub(crate) fn undo_latest(&mut self) {
        match self.savepoints.last() {
            Some((_, snapshot)) => self.now = snapshot.clone(),
            None => self.roll_back(),
        }
    }

    pub(super) fn set_scratch(&mut self, name: String, value: Rc<str>) {
        self.scratch.retain(|(old, _)| !old.eq_ignore_ascii_case(&name));
        self.scratch.push((name, value));
    }

    pub(super) fn read_scratch(&self, name: &str) -> Result<Rc<str>> {
        let found = self.scratch.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.clone()).ok_or_else(|| unrecognised(name))
    }

    /// Sends ParameterStatus for each reported setting that the client does not know yet.
    pub(super) fn report(&mut self, outbox: &mut Outbox) {
        if self.reported.as_ref() != Some(&self.now.current) {
            let known = self.reported.replace(self.now.current.clone());
            self.now.current.report(known.as_ref(), outbox);
        }
    }
}

pub(super) fn unrecognised(name: &str) -> Error {
    Error::new("42704", format!("unrecognized configuration parameter \"{name}\""))
}
