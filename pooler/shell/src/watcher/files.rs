//! The files that load by themselves.

use std::sync::Arc;

use pgshoal_core::config::{Access, Config};

use super::{Reload, Stamps};
use crate::os::DetachedStream;
use crate::outside::Machine;
use crate::switchboard::Switchboard;
use crate::tls::Tls;

/// `auth_file`, `auth_hba_file`, `auth_ident_file` and what they include.
pub(crate) struct AccessFiles {
    pub(crate) config: Config,
    pub(crate) clock: crate::os::SystemClock,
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
        self.switchboard.with_node(|node| node.replace_access(crate::Clock::now(&self.clock), access));
        Ok(())
    }
}

impl Reload for Tls {
    type Version = ();

    fn load(&self, stamps: &mut Stamps) -> Result<(), String> {
        for path in self.files() {
            stamps.note(&path.to_string_lossy());
        }
        Ok(())
    }

    fn apply(&self, (): ()) -> Result<(), String> {
        self.reload()
    }
}

/// With its files as they were before they were read, so that no change is missed.
pub(crate) fn load_tls(config: &Config) -> Result<(Tls, Stamps), String> {
    let named = [
        [&config.client_tls_cert_file, &config.client_tls_key_file, &config.client_tls_ca_file],
        [&config.server_tls_cert_file, &config.server_tls_key_file, &config.server_tls_ca_file],
    ];
    let mut stamps =
        Stamps::of(named.into_iter().flatten().map(String::as_str).filter(|path| !path.is_empty()));
    let (tls, warnings) = Tls::load(config)?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Reload::load(&tls, &mut stamps)?;
    Ok((tls, stamps))
}
