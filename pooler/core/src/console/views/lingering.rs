//! The earlier processes that still hold or relay connections of this node.

use super::sockets::timestamp;
use crate::census::LingeringRow;
use crate::console::table::Column;
use crate::console::table::Type::{Int4, Text};

pub(super) const COLUMNS: &[Column<LingeringRow>] = &[
    Column("pid", Int4, |process, _| process.pid.into()),
    Column("version", Text, |process, _| process.version.as_str().into()),
    Column("state", Text, |process, _| {
        if process.is_handing_over { "handing_over" } else { "relaying" }.into()
    }),
    Column("replaced_time", Text, |process, config| timestamp(process.since, config)),
    Column("clients", Int4, |process, _| process.clients.into()),
    Column("servers", Int4, |process, _| process.servers.into()),
    Column("relays", Int4, |process, _| process.relays.into()),
];
