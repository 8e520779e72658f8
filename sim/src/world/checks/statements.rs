//! Promise 5, for prepared statements: a client has what it would have on a connection of its own.
//!
//! This follows a client's replies in order, and knows from them alone which statements it has.

use std::time::Duration;

use crate::postgres::{Statement, TEXT_OID, Template, Width, new_year};
use crate::wire::Message;
use crate::world::script::{LONG_PADDING, NAMES, Part, Text};

/// What the pooler may count for a statement on top of its text.
const BOOKKEEPING_BYTES: usize = 512;

const DAY_SECONDS: u32 = 86_400;

type Verdict = Result<(), &'static str>;

/// The table that migrations change.
#[derive(Clone, Copy, Default)]
pub(super) struct Table {
    pub(super) width: Width,
    pub(super) migrated_at: Option<Duration>,
}

impl Table {
    /// `None` if it has had both widths since then.
    fn width_since(self, time: Duration) -> Option<Width> {
        self.migrated_at.is_none_or(|migrated| migrated < time).then_some(self.width)
    }
}

/// The circumstances of the part that is being answered.
pub(super) struct Moment<'a> {
    pub(super) table: Table,
    pub(super) asked_at: Duration,
    pub(super) zone: &'a str,
    pub(super) is_in_failed_block: bool,
    pub(super) is_behind_command: bool,
    /// The pooler may answer without a server, and then the statement's first use decides its shape.
    pub(super) may_be_answered_locally: bool,
    pub(super) max_bytes: Option<usize>,
}

#[derive(Clone, Copy)]
enum Held {
    /// The unnamed statement of a `Part::Run`, which takes no parameters.
    OneOff,
    Template(Prepared),
}

#[derive(Clone, Copy)]
struct Prepared {
    text: Text,
    asked_at: Duration,
    new_year: u32,
    width: Analysed,
    is_described: bool,
    may_be_unkept: bool,
    /// It was parsed behind a command, in the batch that is under way.
    is_behind_command: bool,
    /// Its literal may be read under any time zone that its client has by then.
    may_be_reread: bool,
}

/// Under which width of the table a statement was analysed.
#[derive(Clone, Copy)]
enum Analysed {
    Under(Width),
    UnderEither,
    NotBefore(Duration),
}

#[derive(Default)]
pub(super) struct OwnStatements {
    held: [Option<Held>; NAMES.len()],
    /// What would have dropped the unnamed statement was refused, perhaps before it reached a server.
    may_lack_unnamed: bool,
    /// A new search path makes PostgreSQL read literals again.
    has_changed_path: bool,
}

fn slot(name: &str) -> usize {
    NAMES.iter().position(|known| *known == name).expect("clients use only these names")
}

impl Analysed {
    fn width(self, table: Table) -> Option<Width> {
        match self {
            Self::Under(width) => Some(width),
            Self::UnderEither => None,
            Self::NotBefore(time) => table.width_since(time),
        }
    }
}

impl Held {
    fn text(self) -> Option<Text> {
        if let Self::Template(prepared) = self { Some(prepared.text) } else { None }
    }
}

impl Prepared {
    /// Whether PostgreSQL could give this reply, had it analysed the statement under that width.
    fn fits(&self, reply: Message<'_>, width: Width, moment: &Moment<'_>) -> bool {
        let template = self.text.template;
        let parameter = match template {
            Template::Keyed => width,
            _ if self.text.declares_int8 => Width::Int8,
            _ => Width::Int4,
        };
        let column = if template == Template::Shaped { width } else { Width::Int4 };
        let is_stale =
            template == Template::Shaped && moment.table.width_since(moment.asked_at) == Some(width.other());
        let is_right = |number: u32| match template {
            Template::Sum { label } => number == label + parameter as u32,
            Template::Instant => {
                number == 1 + self.new_year
                    || (self.may_be_reread && number.abs_diff(self.new_year) < DAY_SECONDS)
            }
            Template::Shaped => number == 1 + width as u32,
            Template::Keyed => number == width as u32,
            Template::Write => false,
        };
        let is_write = template == Template::Write;
        match reply.kind {
            b't' => reply.parameter_types().is_some_and(|types| types == [TEXT_OID, parameter.oid()]),
            b'T' => {
                !is_stale
                    && !is_write
                    && reply.column_types().is_some_and(|types| types == [TEXT_OID, column.oid()])
            }
            b'n' => is_write,
            b'2' => !is_stale,
            b'D' => reply.column(1).and_then(|number| number.parse().ok()).is_some_and(is_right),
            b'C' => (reply.command_tag() == Some("INSERT 0 1")) == is_write,
            _ => true,
        }
    }
}

impl OwnStatements {
    pub(super) fn query_answered(&mut self, is_cancelled: bool) {
        match is_cancelled {
            true => self.may_lack_unnamed = true,
            false => self.held[0] = None,
        }
    }

    /// ParseComplete.
    pub(super) fn parsed(&mut self, part: &Part, moment: &Moment<'_>) -> Verdict {
        let (name, held) = match *part {
            Part::Run(..) => ("", Held::OneOff),
            Part::Prepare(..) if moment.is_in_failed_block => return Err("in a failed transaction"),
            Part::Prepare(name, _) if !name.is_empty() && self.held[slot(name)].is_some() => {
                return Err("for a name that it had already");
            }
            Part::Prepare(name, text) => {
                let width = match moment.table.width_since(moment.asked_at) {
                    _ if moment.may_be_answered_locally => Analysed::NotBefore(moment.asked_at),
                    Some(width) => Analysed::Under(width),
                    None => Analysed::UnderEither,
                };
                let Moment { asked_at, is_behind_command, .. } = *moment;
                let new_year = new_year(moment.zone);
                (
                    name,
                    Held::Template(Prepared {
                        text,
                        asked_at,
                        new_year,
                        width,
                        is_described: false,
                        may_be_unkept: text.padding >= LONG_PADDING && self.may_be_over_limit(part, moment),
                        is_behind_command,
                        may_be_reread: false,
                    }),
                )
            }
            _ => return Err("for a Parse that must fail"),
        };
        self.held[slot(name)] = Some(held);
        self.may_lack_unnamed &= !name.is_empty();
        Ok(())
    }

    pub(super) fn closed(&mut self, name: &str) {
        self.held[slot(name)] = None;
    }

    /// The bytes of text in its named statements.
    pub(super) fn named_bytes(&self) -> usize {
        self.held[1..].iter().filter_map(|held| (*held)?.text()).map(Text::bytes).sum()
    }

    /// A reply to Describe, Bind or Execute that is no error.
    pub(super) fn used(&mut self, name: &str, reply: Message<'_>, moment: &Moment<'_>) -> Verdict {
        let prepared = match &mut self.held[slot(name)] {
            None => return Err("for a statement that it does not have"),
            Some(Held::OneOff) if b"tTn".contains(&reply.kind) => return Ok(()),
            Some(Held::OneOff) => return Err("for a statement that is not its own"),
            Some(Held::Template(prepared)) => prepared,
        };
        prepared.is_described |= reply.kind == b't';
        prepared.may_be_reread |= self.has_changed_path;
        let widths =
            prepared.width.width(moment.table).map_or([Width::Int4, Width::Int8], |width| [width; 2]);
        match widths.map(|width| prepared.fits(reply, width, moment)) {
            [true, true] => {}
            [false, false] => {
                return Err(match prepared.text.template {
                    Template::Instant => "that does not fit the meaning that its statement had at Parse",
                    Template::Shaped => "that does not fit the shape that its statement had at Parse",
                    Template::Keyed => "that does not fit the types that were inferred at Parse",
                    Template::Sum { .. } | Template::Write => {
                        "that does not fit the statement that it had prepared"
                    }
                });
            }
            [is_first, _] => prepared.width = Analysed::Under(widths[usize::from(!is_first)]),
        }
        Ok(())
    }

    /// How many rows an Execute gives.
    pub(super) fn rows(&self, name: &str) -> u32 {
        u32::from(
            self.held[slot(name)].and_then(Held::text).is_none_or(|text| text.template != Template::Write),
        )
    }

    /// At a ReadyForQuery through a pooler that follows statements, allows for the differences that it states.
    pub(super) fn allow_for_pooling(&mut self, status: u8, zone: &str) {
        for (name, held) in NAMES.iter().zip(&mut self.held) {
            let Some(Held::Template(prepared)) = held else { continue };
            prepared.may_be_reread |=
                std::mem::take(&mut prepared.is_behind_command) && prepared.new_year != new_year(zone);
            if name.is_empty() && status == b'I' {
                prepared.may_be_reread = true;
                if !prepared.is_described {
                    prepared.width = Analysed::NotBefore(prepared.asked_at);
                }
            }
        }
    }

    /// CommandComplete.
    pub(super) fn ran(&mut self, statement: &Statement) -> Verdict {
        match statement {
            Statement::Deallocate { name } if self.held[slot(name)].take().is_none() => {
                return Err("for the DEALLOCATE of a statement that it did not have");
            }
            Statement::DeallocateAll | Statement::DiscardAll => self.held[1..].fill(None),
            Statement::Set { name, .. }
            | Statement::SetLocal { name, .. }
            | Statement::SetConfig { name, .. } => self.has_changed_path |= name == "search_path",
            _ => {}
        }
        Ok(())
    }

    /// Whether this is the error that a Parse, Describe or Bind has coming.
    pub(super) fn explains(&self, part: &Part, error: Message<'_>, moment: &Moment<'_>) -> bool {
        let held = |name| self.held[slot(name)];
        match (error.sqlstate().unwrap_or_default(), part) {
            (code, Part::Misprepare(_)) if code != "54000" => code == "42601",
            ("54000", Part::Run(..) | Part::Prepare(..) | Part::Misprepare(_)) => {
                self.may_be_over_limit(part, moment)
            }
            ("25P02", Part::Prepare(..)) => moment.is_in_failed_block,
            ("42P05", &Part::Prepare(name, _)) => {
                !name.is_empty() && held(name).is_some() && !moment.is_in_failed_block && quotes(error, name)
            }
            (code, &(Part::Describe(name) | Part::Execute(name, _))) => match (code, held(name)) {
                ("26000", held) => {
                    (held.is_none() || (name.is_empty() && self.may_lack_unnamed)) && quotes(error, name)
                }
                // A long unnamed statement runs whatever the limit, but is not kept beyond it.
                ("54000", Some(Held::Template(prepared))) => name.is_empty() && prepared.may_be_unkept,
                ("25P02", Some(_)) => moment.is_in_failed_block,
                ("08P01", Some(Held::OneOff)) => matches!(part, Part::Execute(..)),
                ("0A000", Some(Held::Template(Prepared { text, width, .. }))) => {
                    let now = moment.table.width_since(moment.asked_at);
                    text.template == Template::Shaped
                        && (now.is_none() || width.width(moment.table) != now)
                        && !moment.is_in_failed_block
                        && error.field(b'R') == Some("RevalidateCachedQuery")
                }
                _ => false,
            },
            _ => false,
        }
    }

    /// Follows an error that came before the part's ParseComplete, or else is not a Parse's.
    pub(super) fn refused(&mut self, part: &Part, code: &str) {
        match (part, code) {
            (Part::Run(..) | Part::Prepare("", _) | Part::Misprepare(""), "57014" | "54000") => {
                self.may_lack_unnamed = true
            }
            (Part::Run(..) | Part::Prepare("", _) | Part::Misprepare(""), _)
            | (Part::Describe("") | Part::Execute("", _), "26000") => self.held[0] = None,
            _ => {}
        }
    }

    /// Whether a DEALLOCATE must fail.
    pub(super) fn lacks(&self, name: &str, error: Message<'_>) -> bool {
        self.held[slot(name)].is_none() && quotes(error, name)
    }

    fn may_be_over_limit(&self, part: &Part, moment: &Moment<'_>) -> bool {
        let cost = |text: Option<Text>| BOOKKEEPING_BYTES + text.map_or(0, Text::bytes);
        let held = self.held.iter().flatten().map(|held| cost(held.text()));
        let new = cost(if let Part::Prepare(_, text) = *part { Some(text) } else { None });
        moment.max_bytes.is_some_and(|max| held.sum::<usize>() + new > max)
    }
}

/// An error names a statement as its client does.
fn quotes(error: Message<'_>, name: &str) -> bool {
    name.is_empty() || error.field(b'M').is_some_and(|text| text.contains(&format!("\"{name}\"")))
}
