//! Streaming replication between throwaway servers.

use crate::{Postgres, PostgresBuilder, wait_until};

impl PostgresBuilder {
    /// Keeps WAL for its standbys, and as one does not idle between attempts to connect.
    pub fn replicating(self) -> Self {
        self.set("wal_keep_size", "128MB").set("wal_retrieve_retry_interval", "20ms")
    }

    /// Every server begins as a copy of one template, so the template is a base backup of them all.
    pub fn start_as_standby_of(mut self, primary: &Postgres) -> Postgres {
        self.files.push(("standby.signal", String::new()));
        self.set("primary_conninfo", conninfo(primary)).start()
    }
}

impl Postgres {
    /// Gives a standby another primary.
    pub fn follow(&self, primary: &Self) {
        self.alter_system("primary_conninfo", &conninfo(primary));
    }

    /// Starts a primary that has been stopped in good order as a standby of its successor.
    pub fn rejoin(&mut self, primary: &Self) {
        self.site.write("data/standby.signal", "");
        self.start_again();
        self.follow(primary);
    }

    #[track_caller]
    pub fn promote(&self) {
        let mut client = self.connect();
        client.run("select pg_promote(wait => false)");
        wait_until("the standby is promoted", || client.value("select pg_is_in_recovery()") == "f");
    }

    /// Until this standby has replayed what the primary has now.
    #[track_caller]
    pub fn catch_up_with(&self, primary: &Self) {
        let end = primary.connect().value("select pg_current_wal_flush_lsn()");
        let (mut client, sql) = (self.connect(), format!("select pg_last_wal_replay_lsn() >= '{end}'"));
        wait_until("the standby catches up", || client.value(&sql) == "t");
    }

    /// It takes effect a moment later.
    #[track_caller]
    pub fn alter_system(&self, name: &str, value: &str) {
        let mut client = self.connect();
        client.run(&format!("alter system set {name} = '{value}'"));
        client.run("select pg_reload_conf()");
    }
}

fn conninfo(primary: &Postgres) -> String {
    format!("host=127.0.0.1 port={} user=postgres", primary.port())
}
