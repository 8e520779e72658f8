//! `SHOW STATS` and its three relatives, which name the same twelve measures in their own ways.

use std::time::Duration;

use super::{Rows, View};
use crate::census::{Census, Histogram, Stats};
use crate::console::table::{Cell, Heading, Type};

struct Measure {
    /// In `STATS` as a total and as an average, in `STATS_TOTALS`, and in `STATS_AVERAGES`.
    columns: [&'static str; 4],
    /// In `TOTALS`, behind `total_` and `avg_`.
    row: &'static str,
    value: Value,
}

enum Value {
    /// Its average is by the second.
    Count(fn(&Stats) -> u64),
    /// In microseconds. Its average is by the event.
    Time(fn(&Stats) -> &Histogram),
}

const MEASURES: [Measure; 12] = [
    Measure {
        columns: [
            "total_server_assignment_count",
            "avg_server_assignment_count",
            "server_assignment_count",
            "server_assignment_count",
        ],
        row: "server_assignment_count",
        value: Value::Count(|stats| stats.waits.count()),
    },
    Measure {
        columns: ["total_xact_count", "avg_xact_count", "xact_count", "xact_count"],
        row: "xact_count",
        value: Value::Count(|stats| stats.transactions.count()),
    },
    Measure {
        columns: ["total_query_count", "avg_query_count", "query_count", "query_count"],
        row: "query_count",
        value: Value::Count(|stats| stats.queries.count()),
    },
    Measure {
        columns: ["total_received", "avg_recv", "bytes_received", "bytes_received"],
        row: "client_bytes",
        value: Value::Count(|stats| stats.received_bytes),
    },
    Measure {
        columns: ["total_sent", "avg_sent", "bytes_sent", "bytes_sent"],
        row: "server_bytes",
        value: Value::Count(|stats| stats.sent_bytes),
    },
    Measure {
        columns: ["total_xact_time", "avg_xact_time", "xact_time", "xact_time"],
        row: "xact_time",
        value: Value::Time(|stats| &stats.transactions),
    },
    Measure {
        columns: ["total_query_time", "avg_query_time", "query_time", "query_time"],
        row: "query_time",
        value: Value::Time(|stats| &stats.queries),
    },
    Measure {
        columns: ["total_wait_time", "avg_wait_time", "wait_time", "wait_time"],
        row: "wait_time",
        value: Value::Time(|stats| &stats.waits),
    },
    Measure {
        columns: [
            "total_client_parse_count",
            "avg_client_parse_count",
            "client_parse_count",
            "avg_client_parse_count",
        ],
        row: "ps_client_parse_count",
        value: Value::Count(|stats| stats.client_parses),
    },
    Measure {
        columns: [
            "total_server_parse_count",
            "avg_server_parse_count",
            "server_parse_count",
            "avg_server_parse_count",
        ],
        row: "ps_server_parse_count",
        value: Value::Count(|stats| stats.server_parses),
    },
    Measure {
        columns: ["total_bind_count", "avg_bind_count", "bind_count", "avg_bind_count"],
        row: "ps_bind_count",
        value: Value::Count(|stats| stats.binds),
    },
    Measure {
        columns: [
            "total_client_login_count",
            "avg_client_login_count",
            "client_login_count",
            "avg_client_login_count",
        ],
        row: "client_login_count",
        value: Value::Count(|stats| stats.logins),
    },
];

impl Measure {
    fn total(&self, stats: &Stats) -> Cell {
        match self.value {
            Value::Count(count) => count(stats).into(),
            Value::Time(times) => times(stats).micros.into(),
        }
    }

    fn average(&self, recent: &Stats, period: Duration) -> Cell {
        let (sum, over) = match self.value {
            Value::Count(count) => (u128::from(count(recent)) * 1_000_000, period.as_micros()),
            Value::Time(times) => (times(recent).micros.into(), times(recent).count().into()),
        };
        u64::try_from(sum.checked_div(over).unwrap_or(0)).unwrap_or(u64::MAX).into()
    }
}

/// Each column after the first: its name, its measure, and whether it is an average.
fn columns(view: View) -> impl Iterator<Item = (&'static str, &'static Measure, bool)> {
    let groups = match view {
        View::StatsTotals => 2..3,
        View::StatsAverages => 3..4,
        _ => 0..2,
    };
    groups.flat_map(|group| {
        MEASURES.iter().map(move |measure| (measure.columns[group], measure, group % 2 == 1))
    })
}

pub(super) fn headings(view: View) -> Vec<Heading> {
    [("database", Type::Text)]
        .into_iter()
        .chain(columns(view).map(|(name, ..)| (name, Type::Numeric)))
        .collect()
}

pub(super) fn by_database(view: View, census: &Census) -> Rows {
    let used =
        census.databases.iter().filter_map(|database| Some((&*database.name, database.stats.as_ref()?)));
    used.map(|(name, stats)| {
        let numbers = columns(view).map(|(_, measure, is_average)| match is_average {
            true => measure.average(&stats.recent, stats.period),
            false => measure.total(&stats.total),
        });
        [name.into()].into_iter().chain(numbers).collect()
    })
    .collect()
}

pub(super) fn totals(census: &Census) -> Rows {
    let (mut recent, mut period) = (Stats::default(), Duration::ZERO);
    for stats in census.databases.iter().filter_map(|database| database.stats.as_ref()) {
        recent.add(&stats.recent);
        period = period.max(stats.period);
    }
    let row = |kind, measure: &Measure, value| vec![format!("{kind}_{}", measure.row).into(), value];
    let totals = MEASURES.iter().map(|measure| row("total", measure, measure.total(&census.totals)));
    totals
        .chain(MEASURES.iter().map(|measure| row("avg", measure, measure.average(&recent, period))))
        .collect()
}
