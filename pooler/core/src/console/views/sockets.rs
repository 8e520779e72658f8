//! The views with a row for each connection.

use std::cmp::Reverse;
use std::time::Duration;

use super::View;
use super::pools::port_of;
use crate::census::{Activity, NearEnd, SocketRow, SocketState};
use crate::config::{CONSOLE_DATABASE, Config, Replication};
use crate::console::table::Type::{Int4, Int8, Text};
use crate::console::table::{Cell, Column};
use crate::time::Instant;

/// A connection, and what the view calls its state.
type Listed = (SocketRow, &'static str);

const SOCKETS: &[Column<Listed>] = &[
    Column("type", Text, |(row, _), _| if is_client(row) { "C" } else { "S" }.into()),
    USER,
    DATABASE,
    Column("replication", Text, |(row, _), _| match row.replication {
        None => "none".into(),
        Some(Replication::Logical) => "logical".into(),
        Some(Replication::Physical) => "physical".into(),
    }),
    STATE,
    ADDRESS,
    PORT,
    Column("local_addr", Text, |(row, _), _| match (row.near_end, &row.remote) {
        (NearEnd::Tcp(address), _) => address.ip().to_canonical().to_string().into(),
        (NearEnd::Unknown, Some(_)) => "".into(),
        _ => "unix".into(),
    }),
    Column("local_port", Int4, |(row, _), config| {
        row.near_end.port().unwrap_or(if is_client(row) { config.listen_port } else { 0 }).into()
    }),
    Column("connect_time", Text, |(row, _), config| timestamp(row.connected, config)),
    Column("request_time", Text, |(row, _), config| timestamp(row.last_request, config)),
    Column("wait", Int4, |(row, _), _| row.wait.as_secs().into()),
    Column("wait_us", Int4, |(row, _), _| row.wait.subsec_micros().into()),
    Column("close_needed", Int4, |(row, _), _| row.close_needed.into()),
    // Scripts join clients to servers on these two, so they hold ids in the shape of addresses.
    Column("ptr", Text, |(row, _), _| format!("{:#x}", row.id).into()),
    Column("link", Text, |(row, _), _| row.link.map(|id| format!("{id:#x}")).unwrap_or_default().into()),
    Column("remote_pid", Int4, |(row, _), _| match row.near_end {
        _ if !is_client(row) => row.backend_pid.unwrap_or(0).into(),
        NearEnd::Unix { peer_pid, .. } => peer_pid.into(),
        _ => Cell::Number(0),
    }),
    Column("tls", Text, |(row, _), _| row.tls.as_deref().unwrap_or_default().into()),
    APPLICATION,
    Column("prepared_statements", Int4, |(row, _), _| row.prepared_statements.into()),
    Column("id", Int4, |(row, _), _| row.id.into()),
];

/// These describe PgBouncer's buffer. Ours holds nothing but unread bytes, from its start.
const BUFFER: &[Column<Listed>] = &[
    Column("recv_pos", Int4, |(row, _), _| row.held_bytes.into()),
    Column("pkt_pos", Int4, |_, _| Cell::Number(0)),
    Column("pkt_remain", Int4, |_, _| Cell::Number(0)),
    Column("send_pos", Int4, |_, _| Cell::Number(0)),
    Column("send_remain", Int4, |_, _| Cell::Number(0)),
    Column("pkt_avail", Int4, |(row, _), _| row.held_bytes.into()),
    Column("send_avail", Int4, |_, _| Cell::Number(0)),
];

/// At the end of every view.
const ADDED: &[Column<Listed>] = &[Column("pinned_by", Text, |(row, _), _| row.pins.labels().into())];

const CHECKOUTS: &[Column<Listed>] = &[
    Column("id", Int8, |(row, _), _| row.id.into()),
    DATABASE,
    USER,
    ADDRESS,
    PORT,
    APPLICATION,
    Column("backend_pid", Int4, |(row, _), _| row.backend_pid.into()),
    STATE,
    Column("held_ms", Int8, |(row, _), _| row.checkout.map(|(_, held, _)| milliseconds(held)).into()),
    Column("xact_ms", Int8, |(row, _), _| row.checkout.and_then(|(.., open)| open).map(milliseconds).into()),
    Column("server_id", Int8, |(row, _), _| row.link.into()),
    Column("worker", Int4, |(row, _), _| row.worker.0.into()),
];

const USER: Column<Listed> = Column("user", Text, |(row, _), _| known_or(&row.user, "(nouser)"));
const DATABASE: Column<Listed> = Column("database", Text, |(row, _), _| known_or(&row.database, "(nodb)"));
const STATE: Column<Listed> = Column("state", Text, |&(_, state), _| state.into());
const ADDRESS: Column<Listed> =
    Column("addr", Text, |(row, _), _| row.remote.as_ref().map_or("unix", |(host, _)| host).into());
/// On a Unix socket it is the number in the socket's name.
const PORT: Column<Listed> = Column("port", Int4, |(row, _), config| match row.remote {
    Some((_, port)) => port.into(),
    None if is_client(row) => row.near_end.port().unwrap_or(config.listen_port).into(),
    None => port_of(&row.database, config).into(),
});
const APPLICATION: Column<Listed> =
    Column("application_name", Text, |(row, _), _| row.application_name.as_str().into());

pub(super) fn columns(view: View) -> Vec<Column<Listed>> {
    let parts: &[_] = match view {
        View::Checkouts => &[CHECKOUTS, ADDED],
        View::Sockets | View::ActiveSockets => &[SOCKETS, BUFFER, ADDED],
        _ => &[SOCKETS, ADDED],
    };
    parts.iter().copied().flatten().map(|&Column(name, kind, cell)| Column(name, kind, cell)).collect()
}

/// Those that the view shows, in its order.
pub(super) fn arrange(view: View, mut rows: Vec<SocketRow>) -> Vec<Listed> {
    match view {
        View::ActiveSockets => rows.retain(|row| row.held_bytes > 0),
        View::Checkouts => rows.sort_by_key(|row| (Reverse(row.checkout.map(|(_, held, _)| held)), row.id)),
        _ => {}
    }
    let with_state = |row: SocketRow| {
        let state = state_name(view, &row);
        (row, state)
    };
    rows.into_iter().map(with_state).collect()
}

fn state_name(view: View, row: &SocketRow) -> &'static str {
    let (plain, among_sockets) = match row.state {
        SocketState::ClientLogin => ("login", "cl_login"),
        SocketState::ClientIdle => ("idle", "cl_active"),
        SocketState::ClientActive if row.database == CONSOLE_DATABASE => ("idle", "cl_active"),
        SocketState::ClientActive => ("active", "cl_active"),
        SocketState::ClientWaiting => ("waiting", "cl_waiting"),
        SocketState::ClientCancel => ("active_cancel_req", "cl_active_cancel_req"),
        SocketState::ServerLogin => ("new", "sv_login"),
        SocketState::ServerIdle => ("idle", "sv_idle"),
        SocketState::ServerUsed => ("used", "sv_used"),
        SocketState::ServerTested => ("tested", "sv_tested"),
        SocketState::ServerActive => ("active", "sv_active"),
        SocketState::ServerBeingCancelled => ("being_canceled", "sv_being_canceled"),
        SocketState::ServerCancel => ("active_cancel", "sv_active_cancel"),
        SocketState::ServerClosing => ("closing", "sv_closing"),
    };
    // A checkout is described in the words of `pg_stat_activity`.
    match (view, row.checkout) {
        (View::Checkouts, Some((Activity::IdleInTransaction, ..))) => "idle in transaction",
        (View::Checkouts, Some((Activity::Idle, ..))) => "idle",
        (View::Checkouts, Some((Activity::Running, ..))) => "active",
        (View::Sockets | View::ActiveSockets, _) => among_sockets,
        _ => plain,
    }
}

fn is_client(row: &SocketRow) -> bool {
    use SocketState::{ClientActive, ClientCancel, ClientIdle, ClientLogin, ClientWaiting};
    matches!(row.state, ClientLogin | ClientIdle | ClientWaiting | ClientActive | ClientCancel)
}

fn known_or(name: &str, unknown: &str) -> Cell {
    if name.is_empty() { unknown } else { name }.into()
}

fn milliseconds(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

pub(super) fn timestamp(moment: Instant, config: &Config) -> Cell {
    let seconds = config.process.origin.saturating_add(moment.since_origin()).as_secs();
    let (year, month, day) = civil_date(seconds / 86_400);
    let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02} UTC").into()
}

/// It counts from 1 March of the year 0, so that a leap day ends its year, and the calendar repeats every 400.
fn civil_date(days_since_1970: u64) -> (u64, u64, u64) {
    let days = days_since_1970 + 719_468;
    let (era, day_of_era) = (days / 146_097, days % 146_097);
    let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
    let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
    let months_since_march = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * months_since_march + 2) / 5 + 1;
    (400 * era + year_of_era + months_since_march / 10, (months_since_march + 2) % 12 + 1, day)
}
