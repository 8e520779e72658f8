//! One PostgreSQL, on which conversations are played twice.

use std::fmt::Write;
use std::time::Duration;

use pgshoal_tests::{Client, Pooler, Postgres, wait_until};

use crate::conversation::{Conversation, Pool};
use crate::coverage::{self, Counts};
use crate::differences::avoided::{POOLER_SETTINGS, SERVER_SETTINGS};
use crate::direct::{self, Transcript};
use crate::pooled::{Difference, Player, Stop};
use crate::sql;

pub(crate) struct Stage {
    observer: Client,
    postgres: Postgres,
}

pub(crate) struct Failure {
    transcript: Transcript,
    pub(crate) difference: Difference,
    log: String,
}

impl Stage {
    pub(crate) fn new() -> Self {
        let builder =
            SERVER_SETTINGS.iter().fold(Postgres::builder(), |it, (name, value)| it.set(name, value));
        let postgres = builder.set("log_min_messages", "log").start();
        let mut observer = postgres.connect();
        observer.run(sql::SCHEMA);
        Self { observer, postgres }
    }

    /// A reply that takes longer than `patience` counts as missing.
    pub(crate) fn compare(
        &mut self,
        conversation: &Conversation,
        patience: Duration,
        counts: &mut Counts,
    ) -> Option<Failure> {
        self.observer.run(sql::START_AFRESH);
        let transcript = direct::play(conversation, &self.postgres.address(), &mut self.observer);
        let direct = self.observer.run(sql::COMMITTED_ROWS);

        // Their advisory locks must be gone.
        wait_until("the backends end", || self.observer.value(sql::END_OTHER_BACKENDS) == "0");
        self.observer.run(sql::START_AFRESH);
        let mut pooler = self.start_pooler(&conversation.pool);
        let (address, observer) = (pooler.address(), &mut self.observer);
        let outcome = Player { conversation, address, observer, patience, counts }.play(&transcript);
        let difference = match outcome {
            Err(Stop::Diverged) => None,
            Err(Stop::Differs(difference)) => Some(difference),
            Ok(()) => {
                let pooled = self.observer.run(sql::COMMITTED_ROWS);
                let changes = self.observer.value(sql::CHANGES_OF_SERVER).parse().expect("a count");
                counts.add(coverage::CHANGE_OF_SERVER, changes);
                counts.add(coverage::ROWS, pooled.rows().len());
                counts.add(coverage::WHOLE, 1);
                let (events, subject) = (transcript.0.len(), "the committed rows".to_owned());
                (pooled != direct).then_some(Difference { events, subject, direct, pooled })
            }
        };
        let log = pooler.log();
        if difference.is_none() {
            assert_eq!(pooler.exit_status(), None, "pgshoal exited:\n{log}");
        }
        drop(pooler);
        // After a difference, its backends may still be running what was pipelined.
        wait_until("the backends end", || self.observer.value(sql::END_OTHER_BACKENDS) == "0");
        difference.map(|difference| Failure { transcript, difference, log })
    }

    /// With every server of the pool open, so that there are others to change to.
    fn start_pooler(&self, pool: &Pool) -> Pooler {
        let builder = Pooler::builder(&self.postgres)
            .set("pool_mode", pool.mode)
            .set("default_pool_size", pool.size)
            .set("workers", pool.workers)
            .set("max_prepared_statements", pool.max_prepared_statements)
            .set("server_round_robin", u8::from(pool.round_robin))
            .set("query_wait_notify", 0)
            .set("log_connections", 0)
            .set("log_disconnections", 0);
        let pooler = POOLER_SETTINGS.iter().fold(builder, |it, (key, value)| it.set(key, value)).start();
        let mut openers: Vec<Client> = (0..pool.size).map(|_| pooler.connect()).collect();
        for sql in ["begin", "commit"] {
            openers.iter_mut().for_each(|opener| drop(opener.run(sql)));
        }
        pooler
    }
}

impl Failure {
    pub(crate) fn report(&self, conversation: &Conversation) -> String {
        let mut report = format!("{:?}\n", conversation.pool);
        for (client, startup) in conversation.clients.iter().enumerate() {
            writeln!(report, "client {client} starts with {startup:?}").unwrap();
        }
        report.extend(self.transcript.0[..self.difference.events].iter().map(ToString::to_string));
        let Difference { subject, direct, pooled, .. } = &self.difference;
        writeln!(report, "The first difference is in the reply to {subject}").unwrap();
        let sides = [("PostgreSQL", direct), ("pgshoal", pooled)];
        for ((who, reply), message) in sides.into_iter().zip(self.difference.first_messages()) {
            let message = message.map_or("nothing".into(), |message| format!("{message:#?}"));
            writeln!(report, "{who:>12}: {message}, in {:?}", reply.tags()).unwrap();
        }
        report + "pgshoal's log:\n" + &self.log
    }
}
