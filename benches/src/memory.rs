//! A pooler's resident memory per idle client. The kernel's memory for the sockets is not part of it.

use std::fmt;

use crate::contender::{Contender, Stage};

pub(crate) struct MemoryRun {
    pub(crate) bytes_per_client: f64,
    /// Reported too, since memory set aside at start-up does not show as growth.
    pub(crate) baseline_megabytes: f64,
    pub(crate) loaded_megabytes: f64,
}

impl fmt::Display for MemoryRun {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.0} bytes per idle client", self.bytes_per_client)
    }
}

pub(crate) fn measure(contender: &Contender, stage: &Stage, count: u32) -> MemoryRun {
    let pooler = contender.start(stage);
    // These stay connected, so that the measured clients cannot reuse their memory.
    let _warm_clients = pooler.fill_pool();
    let baseline = pooler.process.resident_bytes() as f64;

    let mut clients = Vec::new();
    for _ in 0..count {
        let mut client = pooler.connect();
        assert_eq!(client.value("SELECT 1"), "1");
        clients.push(client);
    }
    let loaded = pooler.process.resident_bytes() as f64;

    // A pooler that had dropped clients would look cheap.
    for client in &mut clients {
        assert_eq!(client.value("SELECT 2"), "2");
    }
    // The side that closes first keeps its port in TIME_WAIT: the pooler has one, the clients thousands.
    drop(pooler);
    MemoryRun {
        bytes_per_client: (loaded - baseline) / f64::from(count),
        baseline_megabytes: baseline / 1e6,
        loaded_megabytes: loaded / 1e6,
    }
}
