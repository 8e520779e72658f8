//! The log. A thread of its own writes it, so that a full pipe or disk stalls no worker.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

/// Lines beyond this many are dropped and counted.
const MAX_QUEUED_LINES: usize = 16_384;
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

enum Entry {
    Line(Vec<u8>),
    Flush(SyncSender<()>),
}

#[derive(Clone)]
pub(crate) struct Log {
    queue: SyncSender<Entry>,
    dropped: Arc<AtomicU64>,
}

impl Log {
    pub(crate) fn start(verbose: u8) -> io::Result<Self> {
        let (queue, entries) = mpsc::sync_channel(MAX_QUEUED_LINES);
        let log = Self { queue, dropped: Arc::default() };
        let (writer, dropped) = (log.clone(), log.dropped.clone());
        thread::Builder::new().name("log".into()).spawn(move || write_out(&entries, &dropped))?;
        // A library's events may quote what it sends, so neither they nor those of the `log` crate get in.
        let ours =
            Targets::new().with_target("pgshoal", if verbose == 0 { Level::INFO } else { Level::DEBUG });
        let lines = tracing_subscriber::fmt::layer()
            .with_ansi(false)
            .with_target(false)
            .with_writer(move || writer.clone());
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines).with(ours))
            .map_err(io::Error::other)?;
        Ok(log)
    }

    /// Waits, though not for long, until all that has been logged is written.
    pub(crate) fn flush_before_exit(&self) {
        let (done, written) = mpsc::sync_channel(1);
        let queue = self.queue.clone();
        // The queue may be full and stay so.
        if thread::Builder::new().spawn(move || queue.send(Entry::Flush(done))).is_ok() {
            written.recv_timeout(FLUSH_PATIENCE).unwrap_or_default();
        }
    }
}

/// The subscriber writes each event whole.
impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.queue.try_send(Entry::Line(line.to_vec())).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_out(entries: &Receiver<Entry>, dropped: &AtomicU64) {
    while let Ok(first) = entries.recv() {
        for entry in [first].into_iter().chain(entries.try_iter()) {
            match entry {
                // There is nowhere to report that this failed.
                Entry::Line(line) => io::stderr().write_all(&line).unwrap_or_default(),
                Entry::Flush(done) => done.send(()).unwrap_or_default(),
            }
        }
        if let lines @ 1.. = dropped.swap(0, Ordering::Relaxed) {
            tracing::warn!(lines, "the log could not keep up, and lines were dropped");
        }
    }
}
