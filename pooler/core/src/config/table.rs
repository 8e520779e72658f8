//! The machinery behind the tables in `settings`.

use std::collections::BTreeSet;

use super::document::{Assignment, Value};
use super::error::{ConfigError, quoted, suggestion};
use super::inert::InertKey;

/// Every key of one section, whose values are kept in a `T`.
pub(super) struct Table<T: 'static> {
    pub(super) settings: &'static [Setting<T>],
    pub(super) inert: &'static [InertKey],
}

pub(super) struct Setting<T> {
    pub(super) key: &'static str,
    /// Whether a running process can take a new value.
    pub(super) changeable: bool,
    pub(super) set: fn(&mut T, &Value) -> Option<()>,
    pub(super) show: fn(&T) -> String,
    pub(super) expected: fn() -> String,
    pub(super) toml: fn(&T) -> Option<String>,
    /// Copies the value from the second to the first, and tells whether that changed it.
    pub(super) restore: fn(&mut T, &T) -> bool,
    #[cfg(test)]
    pub(super) doc: &'static str,
}

/// Defines a struct, its defaults and its [`Table`]. A row is `key: type = default, kind;`, with `, restart`
/// after the kind if a running process cannot change it. Its comment is its text on the reference page.
macro_rules! section {
    (
        $(#[doc = $struct_doc:literal])*
        pub struct $name:ident { $($(#[doc = $other_doc:literal])* pub $other:ident: $other_type:ty,)* }
        const $table:ident = {
            $($(#[doc = $doc:literal])+ $key:ident: $type:ty = $default:expr, $kind:expr $(, $restart:ident)?;)*
        } + $inert:expr;
    ) => {
        $(#[doc = $struct_doc])*
        #[derive(Debug, Clone, PartialEq, Eq)]
        pub struct $name {
            $($(#[doc = $doc])+ pub $key: $type,)*
            $($(#[doc = $other_doc])* pub $other: $other_type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* $($other: Default::default(),)* }
            }
        }

        pub(in crate::config) const $table: Table<$name> = Table {
            settings: &[$(Setting {
                key: stringify!($key),
                changeable: section!(@changeable $($restart)?),
                set: |target, value| $kind.parse(value).map(|parsed| target.$key = parsed),
                show: |target| $kind.show(&target.$key),
                expected: || $kind.expected(),
                toml: |target| $kind.toml(&target.$key),
                restore: |target, old| std::mem::replace(&mut target.$key, Clone::clone(&old.$key)) != old.$key,
                #[cfg(test)]
                doc: concat!($($doc),+),
            }),*],
            inert: $inert,
        };
    };
    (@changeable) => { true };
    (@changeable restart) => { false };
}
pub(super) use section;

/// Drops every item that a later one with the same key overrides, as PgBouncer does.
pub(super) fn last_of_each<'a, T, K: Ord>(items: &'a [T], key: impl Fn(&'a T) -> K) -> Vec<&'a T> {
    let mut seen = BTreeSet::new();
    let mut kept: Vec<_> = items.iter().rev().filter(|item| seen.insert(key(item))).collect();
    kept.reverse();
    kept
}

impl<T> Table<T> {
    pub(super) fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.settings.iter().map(|setting| setting.key).chain(self.inert.iter().map(|inert| inert.key))
    }

    pub(super) fn setting(&self, key: &str) -> Option<&'static Setting<T>> {
        self.settings.iter().find(|setting| setting.key == key)
    }

    /// The defaults with `assignments` applied. `subject` opens every message.
    pub(super) fn build(
        &self,
        subject: &str,
        assignments: &[Assignment],
        warnings: &mut Vec<String>,
    ) -> Result<T, ConfigError>
    where
        T: Default,
    {
        let mut target = T::default();
        for assignment in last_of_each(assignments, |assignment| &assignment.key) {
            warnings.extend(self.assign(&mut target, subject, assignment)?);
        }
        Ok(target)
    }

    /// Returns a warning if the key has no effect.
    pub(super) fn assign(
        &self,
        target: &mut T,
        subject: &str,
        Assignment { at, key, value, may_be_secret }: &Assignment,
    ) -> Result<Option<String>, ConfigError> {
        if let Some(setting) = self.setting(key) {
            let outcome = setting.apply(target, value);
            return outcome
                .map(|()| None)
                .map_err(|problem| at.error(format_args!("{subject}{key}: {problem}")));
        }
        if let Some(inert) = self.inert.iter().find(|inert| inert.key == key) {
            let warning = at.remark(format_args!("{subject}{key} has no effect in pgshoal: {}", inert.why));
            return Ok((!inert.is_off(value)).then_some(warning));
        }
        let name = match may_be_secret {
            true => "after the password (put a password with spaces in single quotes)".to_owned(),
            false => quoted(key),
        };
        Err(at.error(format_args!("{subject}unknown key {name}{}", suggestion(key, self.keys()))))
    }
}

impl<T> Setting<T> {
    fn apply(&self, target: &mut T, value: &Value) -> Result<(), String> {
        (self.set)(target, value).ok_or_else(|| match value.text() {
            Some("") => format!("has no value; expected {}", (self.expected)()),
            _ => format!("expected {}", (self.expected)()),
        })
    }
}
