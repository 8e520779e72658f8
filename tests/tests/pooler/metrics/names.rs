//! The dashboard, the alert rules and the manual name only what a real node serves.

use std::collections::BTreeSet;

use pgshoal_tests::Site;
use regex_lite::Regex;
use serde_json::Value;

use super::endpoint::{Scrape, start};

const ALERTS: &str = include_str!("../../../../pooler/packaging/monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../../../pooler/packaging/monitoring/dashboard.json");
const MANUAL: &str = include_str!("../../../../docs/monitoring.md");

/// Prometheus adds these itself.
const TARGET_LABELS: [&str; 2] = ["instance", "job"];

/// The groups of every match.
fn find<'a>(pattern: &str, text: &'a str) -> Vec<Vec<&'a str>> {
    let groups = |found: regex_lite::Captures<'a>| {
        found.iter().skip(1).flatten().map(|group| group.as_str()).collect()
    };
    Regex::new(pattern).unwrap().captures_iter(text).map(groups).collect()
}

/// `text` is a legend or an annotation, which may name labels of the expression's result.
fn check(scrape: &Scrape, expression: &str, text: &str) -> Result<(), String> {
    let mut labels = BTreeSet::from(TARGET_LABELS);
    let selectors = find(r"\b((?:pgshoal|process)_\w+|up)\b(\{[^}]*\})?", expression);
    for selector in &selectors {
        let samples: Vec<_> = scrape.samples.iter().filter(|sample| sample.name == selector[0]).collect();
        if samples.is_empty() && selector[0] != "up" {
            return Err(format!("no metric {}", selector[0]));
        }
        labels.extend(samples.iter().flat_map(|sample| sample.labels.keys()).map(String::as_str));
        for matcher in find(r#"(\w+)[=!]~?=?"([^"]*)""#, selector.get(1).unwrap_or(&"")) {
            let (label, values) = (matcher[0], matcher[1]);
            let is_served = |value: &str| {
                let mut served = samples.iter().filter_map(|sample| sample.labels.get(label));
                served.any(|served| served == value || value.starts_with('$'))
            };
            if !TARGET_LABELS.contains(&label) && !values.split('|').all(is_served) {
                return Err(format!("no {label} {values}"));
            }
        }
    }
    let mut named = find(r"\bby \(([^)]*)\)", expression);
    named.extend(find(r"^label_values\(.*, (\w+)\)$", expression));
    named.extend(find(r"\{\{ ?(?:\$labels\.)?(\w+) ?\}\}", text));
    match named.iter().flat_map(|list| list[0].split(", ")).find(|label| !labels.contains(label)) {
        Some(label) => Err(format!("no label {label}")),
        None if selectors.is_empty() => Err("no metric".into()),
        None => Ok(()),
    }
}

fn check_alerts(scrape: &Scrape) {
    let alerts: Vec<_> = ALERTS.split("- alert: ").skip(1).collect();
    assert!(!alerts.is_empty());
    for alert in alerts {
        assert_eq!(check(scrape, find("expr: (.*)", alert)[0][0], alert), Ok(()), "{alert}");
    }
}

fn check_dashboard(scrape: &Scrape) {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let items = |list: &Value| list.as_array().unwrap().clone();
    let panels = items(&dashboard["panels"]).into_iter().filter(|panel| panel["type"] != "row");
    let targets: Vec<_> = panels.flat_map(|panel| items(&panel["targets"])).collect();
    assert_eq!(targets.len(), DASHBOARD.matches("\"expr\"").count());
    for target in targets {
        let text = |key: &str| target[key].as_str().unwrap();
        assert_eq!(check(scrape, text("expr"), text("legendFormat")), Ok(()), "{target}");
    }
    for variable in
        items(&dashboard["templating"]["list"]).iter().filter(|variable| variable["type"] == "query")
    {
        assert_eq!(check(scrape, variable["query"].as_str().unwrap(), ""), Ok(()), "{variable}");
    }
}

/// Its tables are the promise: a metric, its type or its labels cannot change without them.
fn check_manual(scrape: &Scrape) {
    let promised: BTreeSet<_> = find(r"(?m)^\| `(\w+)` \| (gauge|counter|histogram) \|([^|]*)\|", MANUAL)
        .iter()
        .map(|row| (row[0], row[1], find(r"`(\w+)`", row[2]).concat().into_iter().collect::<BTreeSet<_>>()))
        .collect();
    let served = scrape.families.iter().map(|(name, kind)| {
        let sum = format!("{name}_sum");
        let sample = scrape.samples.iter().find(|sample| sample.name == *name || sample.name == sum);
        (name.as_str(), kind.as_str(), sample.expect(name).labels.keys().map(String::as_str).collect())
    });
    let served: BTreeSet<_> = served.collect();
    assert_eq!(promised.symmetric_difference(&served).next(), None);

    for (label, value) in scrape.samples.iter().flat_map(|sample| &sample.labels) {
        let is_fixed = ["cause", "kind", "outcome", "reason", "setting", "state"].contains(&label.as_str());
        assert!(!is_fixed || MANUAL.contains(&format!("`{value}`")), "the manual lacks {label} {value}");
    }
}

#[test]
fn the_dashboard_the_alerts_and_the_manual_match_the_output() {
    let limits = ["max_db_connections", "max_db_client_connections", "max_user_client_connections"];
    let absent = Site::reserve();
    let (rig, endpoint) = start(|pooler| {
        (limits.iter().fold(pooler, |pooler, limit| pooler.set(limit, 8)))
            .database("watched", "dbname=postgres target_session_attrs=primary max_db_connections=64")
            .set("default_pool_size", 8)
            .set("limit_scope", "fleet")
            .set("peer_id", 1)
            .set("peer_secret", "sixteen bytes or more")
            .entry("peers", "2", &format!("host={}", absent.dir().display()))
    });
    let _clients = (rig.connect_in_transaction(), rig.connect_as("postgres", "watched"));
    let scrape = endpoint.scrape();
    check_alerts(&scrape);
    check_dashboard(&scrape);
    check_manual(&scrape);

    for (expression, text, mistake) in [
        ("pgshoal_client", "", "no metric pgshoal_client"),
        (r#"pgshoal_clients{database=~"$database"}"#, "", "no database $database"),
        (r#"pgshoal_errors_total{cause=~"login|ssl"}"#, "", "no cause login|ssl"),
        ("sum by (database, user) (pgshoal_logins_total)", "", "no label user"),
        ("pgshoal_logins_total", "{{ $labels.db }}", "no label db"),
        ("pgshoal_logins_total", "{{db}}", "no label db"),
    ] {
        assert_eq!(check(&scrape, expression, text), Err(mistake.into()));
    }
}
