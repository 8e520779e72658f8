//! Running one statement: whether it is allowed, what it needs from the node, and what the client hears of it.

use std::collections::VecDeque;
use std::sync::Arc;

use super::syntax::Statement;
use super::table::{Cell, Layout};
use super::views::{Source, View};
use super::{Command, Context, Rank, Reply, Request, refusal};
use crate::census::SocketRow;
use crate::config::Config;
use crate::wire::{ErrorResponse, encode};

const HELP: &str = "
\tSHOW HELP|CONFIG|DATABASES|POOLS|CLIENTS|SERVERS|USERS|VERSION
\tSHOW CHECKOUTS|HOSTS|LINGERING|PORTS|SESSION_STATE|WORKERS
\tSHOW PEERS|PEER_POOLS|BUDGET
\tSHOW SOCKETS|ACTIVE_SOCKETS|LISTS|MEM|STATE
\tSHOW DNS_HOSTS|DNS_ZONES
\tSHOW STATS|STATS_TOTALS|STATS_AVERAGES|TOTALS
\tSET key = arg
\tRELOAD
\tPAUSE [<db>]
\tRESUME [<db>]
\tDISABLE <db>
\tENABLE <db>
\tRECONNECT [<db>]
\tKILL [<db>]
\tKILL_CLIENT <client_id>
\tCANCEL_CLIENT <client_id>
\tRECLAIM <peer_id>
\tSHUTDOWN
\tSHUTDOWN WAIT_FOR_SERVERS|WAIT_FOR_CLIENTS
\tWAIT_CLOSE [<db>]";

/// A statement from its Bind to its last row. It runs once, however often it is executed.
pub(super) struct Answer {
    statement: Arc<Statement>,
    pub(super) layout: Layout,
    has_run: bool,
    /// How many more rows the present Execute takes.
    room: usize,
    /// The DataRows that no Execute has had room for.
    backlog: VecDeque<Vec<u8>>,
    /// The pages so far, of a listing that is sorted.
    unsorted: Vec<SocketRow>,
}

impl Answer {
    pub(super) fn new(statement: Arc<Statement>, layout: Layout) -> Self {
        Self { statement, layout, has_run: false, room: 0, backlog: VecDeque::new(), unsorted: Vec::new() }
    }

    /// Answers in full, or else says what it needs. A `row_limit` of 0 is none.
    pub(super) fn execute(
        &mut self,
        row_limit: u32,
        Context { config, rank }: Context<'_>,
        out: &mut Vec<u8>,
    ) -> Result<Option<Request>, ErrorResponse> {
        authorise(&self.statement, rank)?;
        self.room = if row_limit == 0 { usize::MAX } else { row_limit as usize };
        let has_run = std::mem::replace(&mut self.has_run, true);
        match &*self.statement {
            Statement::Command(_) if has_run => return Err(refusal("the portal's command has run already")),
            _ if has_run => out.extend(self.backlog.drain(..self.room.min(self.backlog.len())).flatten()),
            Statement::Empty => {}
            Statement::Help => notice(out, NOTICE, "Console usage", Some(HELP)),
            Statement::IgnoredSet => notice(out, NOTICE, "SET ignored", None),
            Statement::Command(command) => {
                return Ok(Some(Request::Command(command.clone().map_err(refusal)?)));
            }
            &Statement::Show(view) => match view.source() {
                Source::Config => self.write(view.rows_of_config(config), out),
                Source::Census => return Ok(Some(Request::Census)),
                Source::Listing(listing) => return Ok(Some(Request::Listing(listing))),
            },
        }
        self.conclude(config, out);
        Ok(None)
    }

    /// Whether that was the last reply.
    pub(super) fn hear(
        &mut self,
        reply: Reply,
        config: &Config,
        out: &mut Vec<u8>,
    ) -> Result<bool, ErrorResponse> {
        match (reply, self.statement.view()) {
            (Reply::Failed(error), _) => return Err(error),
            (Reply::Page(page), Some(View::Checkouts)) => {
                self.unsorted.extend(page);
                return Ok(false);
            }
            (Reply::Page(page), Some(view)) => {
                self.write(view.rows_of_sockets(page, config), out);
                return Ok(false);
            }
            (Reply::Census(census), Some(view)) => self.write(view.rows_of_census(&census), out),
            (Reply::Done { warnings }, view) => {
                warnings.iter().for_each(|warning| notice(out, WARNING, warning, None));
                if view == Some(View::Checkouts) {
                    let rows = View::Checkouts.rows_of_sockets(std::mem::take(&mut self.unsorted), config);
                    self.write(rows, out);
                }
            }
            (Reply::Page(_) | Reply::Census(_), None) => unreachable!("a reply fits its request"),
        }
        self.conclude(config, out);
        Ok(true)
    }

    fn write(&mut self, rows: Vec<Vec<Cell>>, out: &mut Vec<u8>) {
        for row in rows {
            if self.room > 0 {
                self.room -= 1;
                self.layout.encode_row(&row, out);
            } else {
                let mut held = Vec::new();
                self.layout.encode_row(&row, &mut held);
                self.backlog.push_back(held);
            }
        }
    }

    fn conclude(&self, config: &Config, out: &mut Vec<u8>) {
        let tag = match &*self.statement {
            _ if !self.backlog.is_empty() => return encode::message(out, b's', |_| {}),
            Statement::Empty => return encode::message(out, b'I', |_| {}),
            Statement::Help | Statement::Show(_) => "SHOW".into(),
            Statement::IgnoredSet => "SET".into(),
            // The value is the one that SHOW CONFIG has, so that a secret is not repeated.
            Statement::Command(Ok(Command::Set { key, .. })) => {
                match config.settings().find(|row| row.key == key).map(|row| Cell::from(row.value)) {
                    Some(Cell::Text(value)) => format!("SET {key}={value}"),
                    _ => format!("SET {key}="),
                }
            }
            Statement::Command(Ok(command)) => command.verb().into(),
            Statement::Command(Err(_)) => unreachable!("it was refused"),
        };
        encode::message(out, b'C', |out| encode::c_string(out, tag.as_bytes()));
    }
}

fn authorise(statement: &Statement, rank: Option<Rank>) -> Result<(), ErrorResponse> {
    match (rank, statement) {
        (None, _) => Err(refusal("not allowed")),
        (Some(Rank::Stats), Statement::Command(_)) => Err(refusal("admin access needed")),
        _ => Ok(()),
    }
}

const NOTICE: &[u8] = b"SNOTICE\0VNOTICE\0C00000\0";
const WARNING: &[u8] = b"SWARNING\0VWARNING\0C01000\0";

fn notice(out: &mut Vec<u8>, severity: &[u8], message: &str, detail: Option<&str>) {
    encode::message(out, b'N', |out| {
        out.extend_from_slice(severity);
        for (kind, text) in [(b'M', Some(message)), (b'D', detail)] {
            if let Some(text) = text {
                out.push(kind);
                encode::c_string(out, text.as_bytes());
            }
        }
        out.push(0);
    });
}
