//! A story as a sequence diagram, in one page that needs nothing else.

use std::collections::BTreeSet;
use std::fmt::{self, Write};

use super::Story;
use crate::trace::{Entry, Party};

const MARGIN: usize = 190;
const LANE: usize = 230;
const ROW: usize = 30;
const TOP: usize = 56;
/// Room for the label of an event in the last lane.
const OVERHANG: usize = 330;

const STYLE: &str = "body{font:15px/1.5 system-ui,sans-serif;margin:2em;color:#1b1f24;background:#fff}\
    h1{font-size:1.3em}.broken{color:#b3261e}pre{background:#f3f4f6;padding:.8em;overflow-x:auto}\
    svg{overflow:visible}svg text{font:12px ui-monospace,monospace;fill:#1b1f24;paint-order:stroke;stroke:#fff;stroke-width:4px}\
    .lane{stroke:#c9ced6}.arrow{stroke:#1f5fbf;stroke-width:1.5;marker-end:url(#tip)}\
    svg .name{font-weight:bold;text-anchor:middle}svg .time{fill:#6b7280;text-anchor:end}\
    .fault{fill:#fff1d6}svg .fault-text{fill:#8a5300;stroke:none}circle{fill:#1f5fbf}";

/// Names and errors may come from a user's configuration.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

impl Story {
    pub(crate) fn to_html(&self) -> String {
        let mut page = String::new();
        self.write_html(&mut page).expect("a string takes any write");
        page
    }

    fn write_html(&self, page: &mut String) -> fmt::Result {
        writeln!(
            page,
            "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><title>pgshoal-sim</title><style>{STYLE}</style>"
        )?;
        match &self.violation {
            Some(broken) => writeln!(
                page,
                "<h1 class=\"broken\">Broken {}</h1><p>{}</p>",
                broken.promise,
                escape(&broken.what)
            )?,
            None => {
                writeln!(page, "<h1>All promises held</h1><p>These are the first events of the run.</p>")?
            }
        }
        writeln!(page, "<pre>{}\n\n{}</pre>", escape(&self.replay), escape(&self.setting.join("\n")))?;
        let parties = self.events.iter().flat_map(|entry| [entry.from, entry.to]);
        let mut lanes: BTreeSet<_> = parties.filter(|&party| party != Party::Faults).collect();
        if !lanes.iter().any(|party| matches!(party, Party::Node(_))) {
            lanes.insert(Party::Pooler);
        }
        let x = |party| MARGIN + LANE * lanes.range(..party).count();
        let (width, height) = (MARGIN + LANE * (lanes.len() - 1) + OVERHANG, TOP + ROW * self.events.len());
        writeln!(
            page,
            "<svg width=\"{width}\" height=\"{height}\" role=\"img\" aria-label=\"sequence diagram\">"
        )?;
        page.push_str(
            "<marker id=\"tip\" markerWidth=\"8\" markerHeight=\"6\" refX=\"7\" refY=\"3\" orient=\"auto\">",
        );
        page.push_str("<path d=\"M0 0L8 3L0 6z\" fill=\"#1f5fbf\"/></marker>\n");
        for &party in &lanes {
            let x = x(party);
            write!(page, "<text class=\"name\" x=\"{x}\" y=\"16\">{party}</text>")?;
            writeln!(page, "<line class=\"lane\" x1=\"{x}\" y1=\"24\" x2=\"{x}\" y2=\"{height}\"/>")?;
        }
        for (row, Entry { at, from, to, text }) in self.events.iter().enumerate() {
            let (y, text) = (TOP + ROW * row, escape(text));
            let (x1, x2) = (x(*from), x(*to));
            if *from == Party::Faults {
                write!(
                    page,
                    "<rect class=\"fault\" x=\"100\" y=\"{}\" width=\"{width}\" height=\"20\"/>",
                    y - 14
                )?;
                write!(page, "<text class=\"fault-text\" x=\"110\" y=\"{y}\">{text}</text>")?;
            } else if from == to {
                write!(
                    page,
                    "<circle cx=\"{x1}\" cy=\"{}\" r=\"4\"/><text x=\"{}\" y=\"{y}\">{text}</text>",
                    y - 4,
                    x1 + 10
                )?;
            } else {
                write!(page, "<line class=\"arrow\" x1=\"{x1}\" y1=\"{y}\" x2=\"{x2}\" y2=\"{y}\"/>")?;
                write!(page, "<text x=\"{}\" y=\"{}\">{text}</text>", x1.min(x2) + 10, y - 6)?;
            }
            writeln!(
                page,
                "<text class=\"time\" x=\"90\" y=\"{y}\">{:.3} ms</text>",
                at.as_secs_f64() * 1000.0
            )?;
        }
        writeln!(page, "</svg></html>")
    }
}
