//! The queue in front of one destination, and the thread that empties it.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Instant;
use std::{io, thread};

const QUEUE_BYTES_MAX: usize = 4 << 20;
/// A pipe takes this much in one piece, so that the lines of other writers do not cut into ours.
const CHUNK_BYTES: usize = 4096;

pub(super) trait Destination: Send + 'static {
    /// Takes some of `lines`, and says how many bytes. It may block, or give `WouldBlock` after a while.
    fn write(&mut self, lines: &[u8]) -> io::Result<usize>;
}

/// Once this is dropped, its thread writes what is left and ends.
pub(super) struct Outlet(Arc<Shared>);

struct Shared {
    name: &'static str,
    queue: Mutex<Queue>,
    has_work: Condvar,
    is_drained: Condvar,
}

#[derive(Default)]
struct Queue {
    /// Each holds whole lines.
    chunks: VecDeque<Vec<u8>>,
    /// With the chunk that is being written.
    bytes: usize,
    /// Since the last report.
    dropped: u64,
    is_closed: bool,
}

pub(super) struct Overflow {
    /// No other line was dropped since the last report.
    pub(super) is_news: bool,
}

impl Outlet {
    pub(super) fn start(name: &'static str, destination: impl Destination) -> Result<Arc<Self>, String> {
        let (has_work, is_drained) = (Condvar::new(), Condvar::new());
        let shared = Arc::new(Shared { name, queue: Mutex::default(), has_work, is_drained });
        let writer = Writer { shared: shared.clone(), destination, is_failing: false, is_in_line: false };
        let spawned = thread::Builder::new().name(format!("log-{name}")).spawn(move || writer.run());
        spawned.map_err(|error| format!("cannot start a thread for {name}: {error}"))?;
        Ok(Arc::new(Self(shared)))
    }

    pub(super) fn name(&self) -> &'static str {
        self.0.name
    }

    pub(super) fn push(&self, line: &str) -> Result<(), Overflow> {
        let mut queue = self.0.queue();
        if queue.bytes + line.len() > QUEUE_BYTES_MAX {
            queue.dropped += 1;
            return Err(Overflow { is_news: queue.dropped == 1 });
        }
        let was_idle = queue.bytes == 0;
        queue.bytes += line.len();
        match queue.chunks.back_mut().filter(|chunk| chunk.len() + line.len() <= CHUNK_BYTES) {
            Some(chunk) => chunk.extend_from_slice(line.as_bytes()),
            None => {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES.max(line.len()));
                chunk.extend_from_slice(line.as_bytes());
                queue.chunks.push_back(chunk);
            }
        }
        drop(queue);
        if was_idle {
            self.0.has_work.notify_one();
        }
        Ok(())
    }

    pub(super) fn flush(&self, deadline: Instant) {
        let patience = deadline.saturating_duration_since(Instant::now());
        drop(self.0.is_drained.wait_timeout_while(self.0.queue(), patience, |queue| queue.bytes > 0));
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        self.0.queue().is_closed = true;
        self.0.has_work.notify_one();
    }
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().expect("a panic ends the process")
    }
}

struct Writer<D> {
    shared: Arc<Shared>,
    destination: D,
    is_failing: bool,
    /// The destination has the start of a line, and not its end.
    is_in_line: bool,
}

impl<D: Destination> Writer<D> {
    fn run(mut self) {
        while let Some(chunk) = self.next_chunk() {
            let mut rest = &chunk[..];
            match self.write(&mut rest) {
                Ok(()) => self.note_success(),
                Err(error) => self.note_failure(&error, rest),
            }
            let mut queue = self.shared.queue();
            queue.bytes -= chunk.len();
            if queue.bytes == 0 {
                self.shared.is_drained.notify_all();
            }
        }
        let lines = self.shared.queue().dropped;
        if lines > 0 {
            tracing::warn!(lines, "the former {} is closed, and lines were dropped", self.shared.name);
        }
    }

    fn next_chunk(&self) -> Option<Vec<u8>> {
        let is_idle = |queue: &mut Queue| queue.chunks.is_empty() && !queue.is_closed;
        let queue = self.shared.has_work.wait_while(self.shared.queue(), is_idle);
        queue.expect("a panic ends the process").chunks.pop_front()
    }

    fn write(&mut self, rest: &mut &[u8]) -> io::Result<()> {
        if self.is_in_line {
            self.write_all(&mut &b"\n"[..])?;
        }
        self.write_all(rest)
    }

    fn write_all(&mut self, rest: &mut &[u8]) -> io::Result<()> {
        while !rest.is_empty() {
            match self.destination.write(rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(length) => {
                    self.is_in_line = rest[length - 1] != b'\n';
                    *rest = &rest[length..];
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && !self.shared.queue().is_closed => {
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The count waits until the queue has room for it, which also keeps a slow destination from flooding
    /// the others with counts.
    fn note_success(&mut self) {
        self.is_failing = false;
        let mut queue = self.shared.queue();
        if queue.dropped > 0 && queue.bytes <= QUEUE_BYTES_MAX / 2 {
            let lines = std::mem::take(&mut queue.dropped);
            drop(queue);
            tracing::warn!(lines, "{} takes lines again, and some were dropped", self.shared.name);
        }
    }

    fn note_failure(&mut self, error: &io::Error, unwritten: &[u8]) {
        let mut queue = self.shared.queue();
        queue.dropped += count_lines(unwritten);
        if queue.is_closed {
            // Waiting for each chunk in turn would keep the thread and its memory for minutes.
            let rest = std::mem::take(&mut queue.chunks);
            queue.dropped += rest.iter().map(|chunk| count_lines(chunk)).sum::<u64>();
        }
        drop(queue);
        if !std::mem::replace(&mut self.is_failing, true) {
            tracing::warn!("cannot write to {}, so lines are dropped: {error}", self.shared.name);
        }
    }
}

fn count_lines(bytes: &[u8]) -> u64 {
    bytes.iter().filter(|&&byte| byte == b'\n').count() as u64
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Receiver, Sender, channel};

    use pgshoal_tests::DEADLINE;

    use super::*;

    /// Each write waits to be told how many bytes fit. With none, it fails.
    struct Disk {
        room: Receiver<usize>,
        written: Sender<Vec<u8>>,
    }

    impl Destination for Disk {
        fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
            let length = self.room.recv().unwrap_or(usize::MAX).min(lines.len());
            self.written.send(lines[..length].to_vec()).unwrap();
            if length == 0 { Err(io::ErrorKind::StorageFull.into()) } else { Ok(length) }
        }
    }

    fn start() -> (Arc<Outlet>, Sender<usize>, Receiver<Vec<u8>>) {
        let ((grant, room), (written, read)) = (channel(), channel());
        (Outlet::start("disk", Disk { room, written }).unwrap(), grant, read)
    }

    #[test]
    fn a_stuck_destination_holds_a_bounded_number_of_bytes_and_the_rest_is_counted() {
        let (outlet, grant, read) = start();
        let line = "x".repeat(1023) + "\n";
        let overflows: Vec<_> = (0..4096 + 3).filter_map(|_| outlet.push(&line).err()).collect();
        assert_eq!(
            overflows.iter().map(|overflow| overflow.is_news).collect::<Vec<_>>(),
            [true, false, false]
        );
        assert_eq!(outlet.0.queue().dropped, 3);
        drop((grant, outlet));
        assert_eq!(read.iter().map(|bytes| bytes.len()).sum::<usize>(), QUEUE_BYTES_MAX);
    }

    #[test]
    fn a_line_that_a_full_disk_cut_short_does_not_swallow_the_next() {
        let (outlet, grant, read) = start();
        [3, 0].into_iter().for_each(|room| grant.send(room).unwrap());
        assert!(outlet.push("first\n").is_ok());
        outlet.flush(Instant::now() + DEADLINE);
        assert_eq!(outlet.0.queue().dropped, 1);
        assert!(outlet.push("second\n").is_ok());
        drop((grant, outlet));
        assert_eq!(read.iter().flatten().collect::<Vec<_>>(), b"fir\nsecond\n");
    }
}
