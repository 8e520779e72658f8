//! What one shell tells the next, in the labels of its listeners.
//!
//! A label is the listener's kind, and perhaps `key=number` words. A later version may add words.

use std::time::Duration;

use crate::os::Kind;

const KINDS: [(Kind, &str); 3] =
    [(Kind::Own, "own"), (Kind::Activated, "systemd"), (Kind::Metrics, "metrics")];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Facts {
    /// It reports to systemd.
    pub(crate) is_service: bool,
    /// systemd tells it only to the process that it starts as the main one.
    pub(crate) watchdog_timeout: Option<Duration>,
    /// How many descriptors the successor needs.
    pub(crate) descriptors: u64,
    /// How many more the old process would need, to relay all that may be TLS.
    pub(crate) descriptors_lacking: u64,
}

impl Facts {
    pub(crate) fn label(self, kind: Kind) -> String {
        let (_, name) = KINDS.into_iter().find(|&(named, _)| named == kind).expect("each kind has a name");
        let Self { is_service, watchdog_timeout, descriptors, descriptors_lacking } = self;
        let (service, watchdog) = (u8::from(is_service), watchdog_timeout.unwrap_or_default().as_micros());
        format!(
            "{name} service={service} watchdog_usec={watchdog} descriptors={descriptors} lacking={descriptors_lacking}"
        )
    }

    pub(super) fn read(label: &str) -> Result<(Kind, Self), String> {
        let mut words = label.split(' ');
        let name = words.next();
        let kind = KINDS.into_iter().find(|&(_, known)| Some(known) == name);
        let (kind, _) = kind.ok_or_else(|| format!("it has a listener of an unknown kind: {label:?}"))?;
        let number =
            |key: &str| words.clone().find_map(|word| word.strip_prefix(key)?.parse().ok()).unwrap_or(0);
        let facts = Self {
            is_service: number("service=") > 0,
            watchdog_timeout: Some(Duration::from_micros(number("watchdog_usec=")))
                .filter(|time| !time.is_zero()),
            descriptors: number("descriptors="),
            descriptors_lacking: number("lacking="),
        };
        Ok((kind, facts))
    }
}
