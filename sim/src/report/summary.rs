//! The result of a sweep or of one seed, as text and as JSON.

use std::fmt;
use std::ops::Range;

use pgshoal_core::Mark;
use serde_json::{Value, json};

use super::Story;
use crate::scenario::Tier;
use crate::sweep::Summary;

const LISTED_FAILURES: usize = 20;

pub(crate) struct Verdict {
    pub(crate) tier: Tier,
    pub(crate) seeds: Range<u64>,
    pub(crate) summary: Summary,
    /// Of the first failure.
    pub(crate) story: Option<Story>,
    /// Of a single seed.
    pub(crate) hash: Option<u64>,
    /// What `--require-coverage` asked for and did not get.
    pub(crate) shortfalls: Vec<String>,
}

impl Summary {
    fn mean_transactions(&self) -> f64 {
        self.transactions as f64 / self.seeds.max(1) as f64
    }

    fn percent(&self, count: u64) -> f64 {
        100.0 * count as f64 / self.seeds.max(1) as f64
    }

    fn rate(&self) -> f64 {
        self.transactions as f64 / self.busy.as_secs_f64().max(f64::EPSILON)
    }

    /// For each node and second.
    fn peer_rate(&self, count: u64) -> f64 {
        (count as f64 / self.node_time.as_secs_f64().max(f64::EPSILON)).round()
    }

    fn movers(&self) -> &'static str {
        if self.is_fleet { "nodes" } else { "workers" }
    }

    /// The ways in which the seeds were too tame to be trusted.
    pub(crate) fn shortfalls(&self) -> Vec<String> {
        let missed = self.missed_marks().into_iter().map(|mark| format!("no seed reached {mark:?}"));
        let few =
            (self.mean_transactions() < 200.0).then(|| "seeds averaged under 200 transactions".to_owned());
        let tame = (self.percent(self.with_all_three) < 50.0)
            .then(|| "under half of the seeds had a cancel, a move and a fault".to_owned());
        missed.chain(few).chain(tame).collect()
    }
}

impl Verdict {
    pub(crate) fn is_pass(&self) -> bool {
        self.summary.failures.is_empty() && self.shortfalls.is_empty()
    }

    pub(crate) fn to_json(&self) -> Value {
        let summary = &self.summary;
        let failures = summary.failures.iter().map(|(seed, violation)| {
            json!({ "seed": seed, "promise": violation.promise as u8, "title": violation.promise.to_string(), "what": violation.what })
        });
        let marks = Mark::ALL.iter().map(|&mark| (format!("{mark:?}"), json!(summary.marks.count(mark))));
        json!({
            "passed": self.is_pass(),
            "tier": self.tier.name(),
            "first_seed": self.seeds.start,
            "seeds": summary.seeds,
            "transactions": summary.transactions,
            "transactions_per_seed": summary.mean_transactions(),
            "transactions_per_core_second": summary.rate().round(),
            "seeds_with_cancel": summary.with_cancel,
            "seeds_with_move": summary.with_move,
            "seeds_with_fault": summary.with_fault,
            "seeds_with_all_three": summary.with_all_three,
            "peer_messages_per_node_second": summary.peer_rate(summary.peer_messages),
            "peer_bytes_per_node_second": summary.peer_rate(summary.peer_bytes),
            "marks": Value::Object(marks.collect()),
            "shortfalls": self.shortfalls,
            "failures": failures.collect::<Vec<_>>(),
            "first_failure": self.story.as_ref().map(|story| json!({ "replay": story.replay, "events": story.event_lines().collect::<Vec<_>>() })),
            "trace_hash": self.hash.map(|hash| format!("{hash:016x}")),
        })
    }

    fn write_figures(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let summary = &self.summary;
        let (first, end) = (self.seeds.start, self.seeds.start + summary.seeds);
        writeln!(f, "seeds {first}..{end} on tier {}", self.tier.name())?;
        writeln!(
            f,
            "  {} transactions: {:.0} a seed, {:.0} a second on each core",
            summary.transactions,
            summary.mean_transactions(),
            summary.rate()
        )?;
        let [cancel, moved, fault, all] =
            [summary.with_cancel, summary.with_move, summary.with_fault, summary.with_all_three]
                .map(|count| summary.percent(count));
        writeln!(
            f,
            "  seeds with a cancel {cancel:.0}%, a move between {} {moved:.0}%, a fault {fault:.0}%, all three {all:.0}%",
            summary.movers()
        )?;
        if summary.is_fleet {
            let [messages, bytes] =
                [summary.peer_messages, summary.peer_bytes].map(|it| summary.peer_rate(it));
            writeln!(f, "  each node sent its peers {messages} messages and {bytes} bytes a second")?;
        }
        let (missed, due) = (summary.missed_marks(), summary.due_marks().count());
        write!(f, "  coverage marks reached: {} of {due}", due - missed.len())?;
        if missed.is_empty() { writeln!(f) } else { writeln!(f, ", not {missed:?}") }?;
        for (seed, violation) in summary.failures.iter().take(LISTED_FAILURES) {
            writeln!(f, "  seed {seed} broke {}: {}", violation.promise, violation.what)?;
        }
        self.shortfalls.iter().try_for_each(|shortfall| writeln!(f, "  too little coverage: {shortfall}"))?;
        let failed = summary.failures.len() as u64;
        writeln!(f, "{} passed, {failed} failed", summary.seeds - failed)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.story.iter().try_for_each(|story| writeln!(f, "{story}"))?;
        let Some(hash) = self.hash else { return self.write_figures(f) };
        let (summary, seed, tier) = (&self.summary, self.seeds.start, self.tier.name());
        let result = if summary.failures.is_empty() { "all promises held" } else { "failed" };
        let moves = summary.marks.count(summary.mark_of_move());
        writeln!(
            f,
            "seed {seed} on tier {tier}: {result}; {} transactions, {moves} moves between {}",
            summary.transactions,
            summary.movers()
        )?;
        writeln!(f, "trace hash {hash:016x}")
    }
}
