//! PgBouncer's keys that change nothing here.

use super::document::Value;
use super::kind::{Kind, Seconds};

pub(super) struct InertKey {
    pub(super) key: &'static str,
    pub(super) why: &'static str,
    /// Its default in PgBouncer 1.26, and whether it is changeable there. `None` if that has no such row.
    pub(super) row: Option<(&'static str, bool)>,
}

impl InertKey {
    /// Whether the value leaves off what is off by default, and so needs no warning.
    pub(super) fn is_off(&self, value: &Value) -> bool {
        match self.row {
            Some(("", _)) => value.word().is_some_and(|word| word.is_empty()),
            Some(("0", _)) => Seconds.parse(value).is_some_and(|time| time.is_zero()),
            _ => false,
        }
    }
}

const fn inert(key: &'static str, row: Option<(&'static str, bool)>, why: &'static str) -> InertKey {
    InertKey { key, why, row }
}

const WINDOWS: &str = "it names a Windows service";

pub(super) const INERT_GLOBAL: &[InertKey] = &[
    inert("conffile", Some(("", true)), "a reload reads the file that the process was started with"),
    inert("dns_zone_check_period", Some(("0", true)), "names in use are looked up again every dns_max_ttl"),
    inert("job_name", Some(("pgbouncer", false)), WINDOWS),
    inert("pkt_buf", Some(("4096", false)), "a worker reads into one large buffer for all its connections"),
    inert("resolv_conf", Some(("", false)), "host names go to the system's resolver"),
    inert("sbuf_loopcnt", Some(("5", true)), "connections take turns without it"),
    inert("service_name", None, WINDOWS),
    inert("suspend_timeout", None, "there is no SUSPEND, as in PgBouncer 1.26"),
    inert(
        "track_extra_parameters",
        Some(("", false)),
        "every startup parameter, and every parameter that the server reports, follows its client",
    ),
];
