//! The files that load by themselves.

use std::sync::Arc;

use pgshoal_core::config::{Access, Config};

use super::{Reload, Stamps};
use crate::os::DetachedStream;
use crate::outside::Machine;
use crate::switchboard::Switchboard;

/// `auth_file`, `auth_hba_file`, `auth_ident_file` and what they include.
pub(crate) struct AccessFiles {
    pub(crate) config: Config,
    pub(crate) machine: Arc<Machine>,
    pub(crate) switchboard: Arc<Switchboard<DetachedStream>>,
}

impl Reload for AccessFiles {
    type Version = Access;

    fn load(&self, stamps: &mut Stamps) -> Result<Access, String> {
        let access = self.config.read_access(&mut |path| stamps.read_again(path));
        let access = access.map_err(|error| error.to_string())?;
        self.machine.require_methods(&access.hba)?;
        Ok(access)
    }

    fn apply(&self, access: Access) -> Result<(), String> {
        self.switchboard.with_node(|node| node.replace_access(access));
        Ok(())
    }
}
