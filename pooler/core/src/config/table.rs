//! The machinery behind the tables in `settings`.

use std::collections::BTreeSet;

use super::document::{Assignment, Value};
use super::error::{ConfigError, quoted, suggestion};
use super::kind::{Kind, Seconds, Switch};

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
    pub(super) unsupported: fn(&Value) -> Option<String>,
    #[cfg(test)]
    pub(super) doc: &'static str,
}

/// A key of PgBouncer's that changes nothing here.
pub(super) struct InertKey {
    pub(super) key: &'static str,
    /// Values that ask for what happens anyway, and so need no warning.
    pub(super) silent: &'static [&'static str],
    /// Why it is refused: it would weaken security or send work to the wrong place if it were ignored.
    pub(super) refusal: Option<&'static str>,
}

pub(super) const fn ignored(key: &'static str, silent: &'static [&'static str]) -> InertKey {
    InertKey { key, silent, refusal: None }
}

pub(super) const fn refused(
    key: &'static str,
    silent: &'static [&'static str],
    refusal: &'static str,
) -> InertKey {
    InertKey { key, silent, refusal: Some(refusal) }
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

        pub(super) const $table: Table<$name> = Table {
            settings: &[$(Setting {
                key: stringify!($key),
                changeable: section!(@changeable $($restart)?),
                set: |target, value| $kind.parse(value).map(|parsed| target.$key = parsed),
                show: |target| $kind.show(&target.$key),
                expected: || $kind.expected(),
                unsupported: |value| $kind.unsupported(value),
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
            let Assignment { at, key, value, .. } = assignment;
            let fail = |problem: String| at.error(format_args!("{subject}{key}: {problem}"));
            if let Some(setting) = self.settings.iter().find(|setting| setting.key == key) {
                setting.apply(&mut target, value).map_err(fail)?;
            } else if let Some(inert) = self.inert.iter().find(|inert| inert.key == key) {
                if inert.needs_warning(value).map_err(fail)? {
                    warnings.push(at.remark(format_args!("{subject}{key} has no effect in pgshoal")));
                }
            } else {
                let name = match assignment.may_be_secret {
                    true => "after the password (put a password with spaces in single quotes)".to_owned(),
                    false => quoted(key),
                };
                return Err(
                    at.error(format_args!("{subject}unknown key {name}{}", suggestion(key, self.keys())))
                );
            }
        }
        Ok(target)
    }
}

impl<T> Setting<T> {
    fn apply(&self, target: &mut T, value: &Value) -> Result<(), String> {
        (self.set)(target, value).ok_or_else(|| {
            let expected = (self.expected)();
            match (self.unsupported)(value) {
                Some(feature) => format!("{feature} is not supported; expected {expected}"),
                None if value.text() == Some("") => format!("has no value; expected {expected}"),
                None => format!("expected {expected}"),
            }
        })
    }
}

impl InertKey {
    fn needs_warning(&self, value: &Value) -> Result<bool, String> {
        match &self.refusal {
            _ if self.silent.iter().any(|word| means(value, word)) => Ok(false),
            Some(reason) => Err(format!("not supported: {reason}")),
            None => Ok(true),
        }
    }
}

fn means(value: &Value, word: &str) -> bool {
    match word {
        "0" => Switch.parse(value) == Some(false) || Seconds.parse(value).is_some_and(|time| time.is_zero()),
        "1" => Switch.parse(value) == Some(true),
        _ => value.word().is_some_and(|given| given == word),
    }
}
