//! Telling a reported setting that a client has changed from one whose default a reload of the server has.

use std::collections::{BTreeMap, BTreeSet};

use crate::relay::ServerSettings;

/// Since the last probe. Both have only names that the server reports.
#[derive(Debug, Default)]
pub(super) struct Reports {
    /// With the value that each had before, unless that was the default.
    changed: BTreeMap<Box<[u8]>, Option<Box<[u8]>>>,
    set: BTreeSet<Box<[u8]>>,
}

impl Reports {
    pub(super) fn note_report(&mut self, name: &[u8], before: &ServerSettings) {
        self.changed.entry(name.into()).or_insert_with(|| before.applied().get(name).map(Box::from));
    }

    pub(super) fn note_set(&mut self, name: &[u8]) {
        self.set.insert(name.into());
    }

    pub(super) fn note_reset(&mut self, name: &[u8]) {
        self.set.remove(name);
    }

    /// Those with a new value that no `SET` accounts for.
    pub(super) fn unexplained(&self, has_reset: bool, server: &ServerSettings) -> Vec<Box<[u8]>> {
        let changed = self.changed.iter().filter(|&(name, before)| {
            server.applied().get(name).is_some_and(|value| Some(value) != before.as_deref())
                && (has_reset || !self.set.contains(name))
        });
        changed.map(|(name, _)| name.clone()).collect()
    }
}
