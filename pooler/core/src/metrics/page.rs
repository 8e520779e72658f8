//! Prometheus's text format, version 0.0.4.

use std::fmt::{self, Display, Write};
use std::time::Duration;

use crate::census::{BUCKET_MICROS, Histogram};

type Labels<'a> = [(&'static str, &'a str)];

#[derive(Default)]
pub(super) struct Page(String);

impl Page {
    pub(super) fn gauge(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family("gauge", name, help)
    }

    pub(super) fn counter(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family("counter", name, help)
    }

    pub(super) fn histogram(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family("histogram", name, help)
    }

    fn family(&mut self, kind: &str, name: &'static str, help: &str) -> Family<'_> {
        self.0.extend(["# HELP ", name, " ", help, "\n# TYPE ", name, " ", kind, "\n"]);
        Family { text: &mut self.0, name }
    }

    pub(super) fn into_text(self) -> String {
        self.0
    }
}

/// The samples of one metric. The format wants them together, which the borrow ensures.
pub(super) struct Family<'a> {
    text: &'a mut String,
    name: &'static str,
}

impl Family<'_> {
    pub(super) fn only(mut self, value: impl Display) {
        self.sample(&[], value);
    }

    pub(super) fn sample(&mut self, labels: &Labels, value: impl Display) {
        self.line("", labels, value);
    }

    pub(super) fn distribution(&mut self, label: (&'static str, &str), histogram: &Histogram) {
        let bounds = BUCKET_MICROS.iter().map(|&micros| Seconds(Duration::from_micros(micros)).to_string());
        let mut so_far = 0;
        for (bound, count) in bounds.chain(["+Inf".to_owned()]).zip(histogram.buckets) {
            so_far += count;
            self.line("_bucket", &[label, ("le", &bound)], so_far);
        }
        self.line("_sum", &[label], Seconds(Duration::from_micros(histogram.micros)));
        self.line("_count", &[label], so_far);
    }

    fn line(&mut self, suffix: &str, labels: &Labels, value: impl Display) {
        self.text.extend([self.name, suffix]);
        for (index, (name, text)) in labels.iter().enumerate() {
            self.text.extend([if index == 0 { "{" } else { "," }, name, "=\""]);
            for character in text.chars() {
                match character {
                    '\\' | '"' => self.text.extend(['\\', character]),
                    '\n' => self.text.push_str("\\n"),
                    _ => self.text.push(character),
                }
            }
            self.text.push('"');
        }
        let end = if labels.is_empty() { "" } else { "}" };
        writeln!(self.text, "{end} {value}").expect("a String takes any text");
    }
}

/// Exact to the microsecond, with no zeros at the end of the fraction.
pub(super) struct Seconds(pub(super) Duration);

impl Display for Seconds {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{}.{:06}", self.0.as_secs(), self.0.subsec_micros());
        formatter.write_str(text.trim_end_matches('0').trim_end_matches('.'))
    }
}
