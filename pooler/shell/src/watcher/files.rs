//! The files that load by themselves. Which they are is always asked of the configuration in force.

use std::sync::Arc;

use pgshoal_core::config::{Access, Config};

use super::{Reload, Stamps};
use crate::os::{DetachedStream, SystemClock};
use crate::outside::Machine;
use crate::platform::Clock;
use crate::source::Reading;
use crate::switchboard::Switchboard;
use crate::tls::{ServerFiles, Tls};

/// `auth_file`, `auth_hba_file`, `auth_ident_file` and what they include.
pub(crate) struct AccessFiles {
    pub(crate) machine: Arc<Machine>,
    pub(crate) switchboard: Arc<Switchboard<DetachedStream>>,
    pub(crate) clock: SystemClock,
}

impl Reload for AccessFiles {
    type Version = Access;

    fn load(&self, stamps: &mut Stamps) -> Result<Access, String> {
        let config = self.switchboard.with_node(|node| node.config().clone());
        let access = config.read_access(&mut |path| stamps.read_again(path));
        let access = access.map_err(|error| error.to_string())?;
        self.machine.require_methods(&access.hba)?;
        Ok(access)
    }

    fn apply(&self, access: Access) -> Result<(), String> {
        let (config, preparer) = self.switchboard.with_node(|node| (node.config().clone(), node.preparer()));
        let prepared = preparer.prepare(Config::clone(&config).with_access(access));
        self.switchboard.with_node(|node| node.reconfigure(self.clock.now(), prepared));
        Ok(())
    }
}

pub(crate) struct CertificateFiles {
    pub(crate) tls: Tls,
    pub(crate) switchboard: Arc<Switchboard<DetachedStream>>,
    pub(crate) clock: SystemClock,
}

impl Reload for CertificateFiles {
    type Version = ();

    fn load(&self, stamps: &mut Stamps) -> Result<(), String> {
        note_files(&self.tls, stamps);
        stamps.refuse_pipes()
    }

    fn apply(&self, (): ()) -> Result<(), String> {
        if self.tls.reload()? == ServerFiles::Changed {
            self.switchboard.with_node(|node| node.recycle_tls_servers(self.clock.now()));
        }
        Ok(())
    }
}

fn note_files(tls: &Tls, stamps: &mut Stamps) {
    tls.files().iter().for_each(|path| stamps.note(&path.to_string_lossy()));
}

/// With its files as they were before they were read, so that no change is missed.
pub(crate) fn load_tls(
    config: &Config,
    reading: Reading,
    warnings: &mut Vec<String>,
) -> Result<(Tls, Stamps), String> {
    let named = [
        [&config.client_tls_cert_file, &config.client_tls_key_file, &config.client_tls_ca_file],
        [&config.server_tls_cert_file, &config.server_tls_key_file, &config.server_tls_ca_file],
    ];
    let mut stamps =
        Stamps::of(named.into_iter().flatten().map(String::as_str).filter(|path| !path.is_empty()));
    if reading == Reading::Again {
        stamps.refuse_pipes()?;
    }
    let (tls, remarks) = Tls::load(config)?;
    warnings.extend(remarks);
    note_files(&tls, &mut stamps);
    Ok((tls, stamps))
}
