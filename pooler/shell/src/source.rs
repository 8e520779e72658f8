//! Where the configuration comes from, at the start and at each reload.

use std::thread;

use pgshoal_core::config::{Config, Facts, Loaded, Overrides};

use crate::os::raise_descriptor_limit;
use crate::watcher::Stamps;

pub(crate) struct Source {
    pub(crate) base: Base,
    pub(crate) overrides: Overrides,
}

pub(crate) enum Base {
    File(String),
    Upstream { url: String, password: Option<String>, trusts: bool },
    Defaults,
}

/// A pipe can be read only the first time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reading {
    First,
    Again,
}

impl Source {
    /// Also returns every file that it read.
    pub(crate) fn load(&self, reading: Reading) -> Result<(Loaded, Stamps), String> {
        let mut files = Stamps::default();
        let read = &mut |path: &str| match reading {
            Reading::First => files.read(path),
            Reading::Again => files.read_again(path),
        };
        let loaded = match &self.base {
            Base::File(path) => Config::load_with(path, &self.overrides, read),
            Base::Upstream { url, password, trusts } => {
                Config::from_upstream_with(url, password.as_deref(), *trusts, &self.overrides, read)
            }
            Base::Defaults => Config::from_overrides(&self.overrides, read),
        };
        loaded.map(|loaded| (loaded, files)).map_err(|error| error.to_string())
    }
}

pub(crate) fn worker_count(config: &Config) -> u16 {
    let cores = thread::available_parallelism().map_or(1, |cores| cores.get());
    config.worker_count(u16::try_from(cores).unwrap_or(u16::MAX))
}

/// What in `config` will hurt on this machine.
pub(crate) fn advice(config: &Config, workers: u16) -> Vec<String> {
    config.advice(Facts { descriptors: raise_descriptor_limit(), workers })
}
