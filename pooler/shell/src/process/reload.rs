//! Changes the running configuration: at RELOAD, SET and SIGHUP, and when a watched file has changed.
//!
//! One thread does all of it, so no change can overtake or undo another.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Instant;
use std::{io, thread};

use pgshoal_core::config::{Config, Loaded};
use pgshoal_core::{Change, Ticket};

use super::Parts;
use crate::os::TcpOptions;
use crate::platform::Clock;
use crate::source::{self, Reading, Source};
use crate::tls::ServerFiles;
use crate::watcher::{AccessFiles, CertificateFiles, LOOK_INTERVAL, Stamps, Watch, load_tls};

/// Its thread ends when this is dropped.
pub(super) struct Reloader(Sender<(Ticket, Change)>);

impl Reloader {
    /// `files` are what the configuration and the certificates in use were read from.
    pub(super) fn start(
        parts: Arc<Parts>,
        source: Source,
        [files, certificates]: [Stamps; 2],
    ) -> io::Result<Self> {
        let Parts { machine, switchboard, tls, clock, .. } = &*parts;
        let access =
            AccessFiles { machine: machine.clone(), switchboard: switchboard.clone(), clock: *clock };
        let tls = CertificateFiles { tls: tls.clone(), switchboard: switchboard.clone(), clock: *clock };
        let (access, certificates) = (Watch::new(access, files), Watch::new(tls, certificates));
        let desk = Desk { parts, source, access, certificates };
        let (sender, orders) = mpsc::channel();
        thread::Builder::new().name("reload".into()).spawn(move || desk.work(&orders))?;
        Ok(Self(sender))
    }

    pub(super) fn order(&self, ticket: Ticket, change: Change) {
        self.0.send((ticket, change)).expect("the thread lasts as long as its sender");
    }
}

struct Desk {
    parts: Arc<Parts>,
    source: Source,
    access: Watch<AccessFiles>,
    certificates: Watch<CertificateFiles>,
}

impl Desk {
    fn work(mut self, orders: &Receiver<(Ticket, Change)>) {
        let mut next_look = Instant::now() + LOOK_INTERVAL;
        loop {
            match orders.recv_timeout(next_look.saturating_duration_since(Instant::now())) {
                Ok((ticket, change)) => {
                    let outcome = self.obey(change);
                    let Parts { switchboard, .. } = &*self.parts;
                    switchboard.with_node(|node| node.finish_change(ticket, outcome));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if Instant::now() >= next_look {
                self.access.look_and_log();
                self.certificates.look_and_log();
                next_look = Instant::now() + LOOK_INTERVAL;
            }
        }
    }

    /// Returns warnings.
    fn obey(&mut self, change: Change) -> Result<Vec<String>, String> {
        let running = self.parts.switchboard.with_node(|node| node.config().clone());
        match change {
            Change::Reload => {
                self.parts.systemd.tell_reloading();
                let outcome = self.reload(&running).inspect_err(|_| self.reopen_log(&running));
                self.parts.systemd.tell_reloaded(outcome.as_ref().err().map(String::as_str));
                outcome
            }
            Change::Set { key, value } => self.set(&running, &key, value.text()),
        }
    }

    fn reload(&mut self, running: &Config) -> Result<Vec<String>, String> {
        let (loaded, files) = self.source.load(Reading::Again)?;
        let warnings = self.replace(running, running.succeed(loaded), true)?;
        self.access.start_over(files);
        Ok(warnings)
    }

    /// It reads only the files that the setting concerns, since the others may be half written.
    fn set(&mut self, running: &Config, key: &str, value: &str) -> Result<Vec<String>, String> {
        let mut files = Stamps::default();
        let loaded = running.with_setting(key, value, &mut |path| files.read_again(path));
        let loaded = loaded.map_err(|error| error.to_string())?;
        let warnings = self.replace(running, loaded, key.to_ascii_lowercase().contains("_tls"))?;
        if files.paths().next().is_some() {
            self.access.start_over(files);
        }
        Ok(warnings)
    }

    fn replace(&mut self, running: &Config, loaded: Loaded, with_tls: bool) -> Result<Vec<String>, String> {
        let Parts { workers, clock, switchboard, sockets, machine, tls, log, .. } = &*self.parts;
        let Loaded { config, mut warnings } = loaded;
        machine.require(&config)?;
        let tcp = TcpOptions::of(&config)?;
        let next_tls = with_tls.then(|| load_tls(&config, Reading::Again, &mut warnings)).transpose()?;
        // It comes last, because it may create the file. Nothing after it can fail.
        let log_settings = log.prepare(&config)?;

        let known = source::advice(running, *workers);
        warnings
            .extend(source::advice(&config, *workers).into_iter().filter(|advice| !known.contains(advice)));
        sockets.adopt(tcp, &config);
        let prepared = switchboard.with_node(|node| node.preparer()).prepare(config);
        log.adopt(log_settings);
        let server_files = next_tls.map(|(next, files)| {
            self.certificates.start_over(files);
            tls.adopt(&next)
        });
        switchboard.with_node(|node| {
            node.reconfigure(clock.now(), prepared);
            if server_files == Some(ServerFiles::Changed) {
                node.recycle_tls_servers(clock.now());
            }
        });
        Ok(warnings)
    }

    /// A mistake in the configuration must not leave the log in a file that has been rotated away.
    fn reopen_log(&self, running: &Config) {
        if let Ok(settings) = self.parts.log.prepare(running) {
            self.parts.log.adopt(settings);
        }
    }
}
