//! Counters. Each worker keeps its own as plain numbers, and hands them to the node when asked.

use std::time::Duration;

use crate::handover::records;

/// Of a count that comes from another process. It leaves room to add them up.
const MAX_INHERITED: u64 = 1 << 56;

/// The upper bounds of a histogram's buckets, in microseconds. One more bucket takes the rest.
pub(crate) const BUCKET_MICROS: [u64; 17] = [
    100,
    250,
    500,
    1_000,
    2_500,
    5_000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    10_000_000,
    30_000_000,
    120_000_000,
];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Histogram {
    /// Each counts what is above the bound before it, up to and including its own.
    pub(crate) buckets: [u64; BUCKET_MICROS.len() + 1],
    pub(crate) micros: u64,
}

impl Histogram {
    /// `count` events that ended together, and took `time` between them.
    #[inline]
    pub(crate) fn observe(&mut self, time: Duration, count: u32) {
        let micros = time.as_secs().wrapping_mul(1_000_000).wrapping_add(time.subsec_micros().into());
        let each = if count == 1 { micros } else { micros / u64::from(count) };
        self.buckets[BUCKET_MICROS.iter().take_while(|&&bound| bound < each).count()] += u64::from(count);
        self.micros = self.micros.wrapping_add(micros);
    }

    pub(crate) fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    fn combine(&mut self, other: &Self, by: fn(u64, u64) -> u64) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(own, other)| *own = by(*own, other));
        self.micros = by(self.micros, other.micros);
    }
}

/// The work of clients. The pooler's own statements count only as `server_parses`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Stats {
    /// From a client's request to its checkout, so there is one for each assignment of a server.
    pub(crate) waits: Histogram,
    pub(crate) transactions: Histogram,
    /// One for each ReadyForQuery.
    pub(crate) queries: Histogram,
    pub(crate) received_bytes: u64,
    pub(crate) sent_bytes: u64,
    /// These three count only where statements follow their client.
    pub(crate) client_parses: u64,
    pub(crate) server_parses: u64,
    pub(crate) binds: u64,
    pub(crate) logins: u64,
    /// Of what a client has left in its session. The failed ones are among them.
    pub(crate) probes: u64,
    pub(crate) failed_probes: u64,
    pub(crate) pins: u64,
    pub(crate) pin_refusals: u64,
}

impl Stats {
    pub(crate) fn add(&mut self, other: &Self) {
        self.combine(other, u64::wrapping_add);
    }

    pub(crate) fn record(&self) -> records::Work {
        let Self { received_bytes, sent_bytes, client_parses, server_parses, binds, logins, .. } = *self;
        records::Work {
            times: [&self.waits, &self.transactions, &self.queries]
                .map(|times| (times.buckets.into(), times.micros)),
            counts: [received_bytes, sent_bytes, client_parses, server_parses, binds, logins],
            state_counts: [self.probes, self.failed_probes, self.pins, self.pin_refusals],
        }
    }

    pub(crate) fn restore(record: records::Work) -> Self {
        let [waits, transactions, queries] = record.times.map(|(counts, micros)| Histogram {
            buckets: std::array::from_fn(|place| {
                counts.get(place).map_or(0, |&count| count.min(MAX_INHERITED))
            }),
            micros,
        });
        let [received_bytes, sent_bytes, client_parses, server_parses, binds, logins] =
            record.counts.map(|count| count.min(MAX_INHERITED));
        let [probes, failed_probes, pins, pin_refusals] =
            record.state_counts.map(|count| count.min(MAX_INHERITED));
        Self {
            waits,
            transactions,
            queries,
            received_bytes,
            sent_bytes,
            client_parses,
            server_parses,
            binds,
            logins,
            probes,
            failed_probes,
            pins,
            pin_refusals,
        }
    }

    pub(crate) fn since(&self, earlier: &Self) -> Self {
        let mut difference = self.clone();
        difference.combine(earlier, u64::wrapping_sub);
        difference
    }

    fn combine(&mut self, other: &Self, by: fn(u64, u64) -> u64) {
        self.waits.combine(&other.waits, by);
        self.transactions.combine(&other.transactions, by);
        self.queries.combine(&other.queries, by);
        for (own, other) in [
            (&mut self.received_bytes, other.received_bytes),
            (&mut self.sent_bytes, other.sent_bytes),
            (&mut self.client_parses, other.client_parses),
            (&mut self.server_parses, other.server_parses),
            (&mut self.binds, other.binds),
            (&mut self.logins, other.logins),
            (&mut self.probes, other.probes),
            (&mut self.failed_probes, other.failed_probes),
            (&mut self.pins, other.pins),
            (&mut self.pin_refusals, other.pin_refusals),
        ] {
            *own = by(*own, other);
        }
    }
}

/// An enum whose values are counted, each under a label that users rely on.
macro_rules! counted {
    ($(#[$doc:meta])* enum $name:ident in $counts:ident { $($(#[$about:meta])* $value:ident = $label:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum $name {
            $($(#[$about])* $value,)*
        }

        #[derive(Debug, Clone, Default, PartialEq, Eq)]
        pub(crate) struct $counts([u64; [$($label),*].len()]);

        impl $counts {
            pub(crate) fn count(&mut self, value: $name) {
                self.0[value as usize] += 1;
            }

            pub(crate) fn add(&mut self, other: &Self) {
                self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
            }

            /// A label that this version does not have is left out.
            pub(crate) fn restore(record: &[(String, u64)]) -> Self {
                Self([$($label),*].map(|label| record.iter().find(|(name, _)| name == label).map_or(0, |&(_, count)| count.min(MAX_INHERITED))))
            }

            pub(crate) fn by_label(&self) -> impl Iterator<Item = (&'static str, u64)> {
                [$($label),*].into_iter().zip(self.0)
            }
        }
    };
}

counted! {
    /// Why the pooler refused or closed a client, or failed to open a server.
    enum Cause in Errors {
        /// A wrong password, an HBA rule, a bad startup packet, or a check that could not be made.
        Login = "login",
        Tls = "tls",
        NoSuchDatabase = "no_such_database",
        DatabaseDisabled = "database_disabled",
        ClientLimit = "client_limit",
        /// Too many unfinished logins, or no descriptors.
        Overload = "overload",
        ClientLoginTimeout = "client_login_timeout",
        QueryWaitTimeout = "query_wait_timeout",
        QueryTimeout = "query_timeout",
        TransactionTimeout = "transaction_timeout",
        IdleTransactionTimeout = "idle_transaction_timeout",
        ClientIdleTimeout = "client_idle_timeout",
        ClientLifetime = "client_lifetime",
        Protocol = "protocol",
        /// A server refused the client's settings.
        Settings = "settings",
        /// It counts attempts, not clients.
        ServerConnect = "server_connect",
        ServerUnavailable = "server_unavailable",
        ServerLost = "server_lost",
        /// A listener fell too far behind, or the connection that it shared was lost.
        Listener = "listener",
        /// A command of the console, a reload or a shutdown.
        Admin = "admin",
    }
}

counted! {
    /// What came of a client's cancel request.
    enum CancelOutcome in Cancels {
        /// The server has confirmed it.
        Delivered = "delivered",
        /// The request had reached no server, and was refused.
        Dequeued = "dequeued",
        /// The client had nothing running by then.
        Idle = "idle",
        UnknownKey = "unknown_key",
        /// The peer whose key it is has taken it, and counts what came of it.
        Forwarded = "forwarded",
        /// It timed out, or the server could not be reached.
        Failed = "failed",
    }
}
