//! Hosts that have a role, and answer monitors.

use pgshoal_core::monitor_sql;

use super::wire::{message, messages};

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Member {
    pub(crate) is_standby: bool,
    pub(crate) is_read_only: bool,
    pub(crate) timeline: u32,
    pub(crate) position: u64,
    /// It takes connections, and answers nothing.
    pub(crate) is_frozen: bool,
    /// The code with which it refuses logins.
    pub(crate) refusal: Option<&'static str>,
}

impl Member {
    /// `usual` is what any backend would answer.
    pub(super) fn answer(&self, host: &str, requests: &[u8], usual: Vec<u8>) -> Vec<u8> {
        let ready = message(b'Z', b"I");
        if let Some(login) = usual.strip_suffix(&*ready).filter(|_| usual.starts_with(b"R")) {
            let status = |name, is_on| {
                message(b'S', format!("{name}\0{}\0", if is_on { "on" } else { "off" }).as_bytes())
            };
            let role = [
                status("in_hot_standby", self.is_standby),
                status("default_transaction_read_only", self.is_read_only),
            ];
            return match self.refusal {
                Some(code) => message(b'E', format!("SFATAL\0C{code}\0Mno\0\0").as_bytes()),
                None => [login, &role.concat(), &ready].concat(),
            };
        }
        let flag = |is_so| if is_so { "t" } else { "f" };
        let Self { is_standby, is_read_only, timeline, position, .. } = *self;
        let columns = match messages(requests).next().map(|(_, body)| &body[..body.len().saturating_sub(1)]) {
            Some(sql) if sql == monitor_sql::IDENTITY.as_bytes() => format!("7 {host} 1"),
            Some(sql) if sql == monitor_sql::STATE.as_bytes() => {
                format!("{} {} {timeline} {position} {position}", flag(is_standby), flag(is_read_only))
            }
            _ => return usual,
        };
        let values = columns
            .split(' ')
            .flat_map(|text| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat());
        let row: Vec<_> = [0, columns.split(' ').count() as u8].into_iter().chain(values).collect();
        [message(b'D', &row), message(b'C', b"SELECT 1\0"), ready].concat()
    }
}
