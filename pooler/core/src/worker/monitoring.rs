//! A monitor's connection: putting its questions, and telling the broker what has come of them.

use super::Worker;
use super::closing::Exit;
use super::connecting::Stage;
use super::pools::pool_in;
use super::server::{Chore, Use};
use crate::ids::{ConnId, PoolId};
use crate::marks::Mark;
use crate::pool::{Event, Failure};
use crate::time::Instant;
use crate::watch::{Finding, Progress};
use crate::wire::encode;

impl Worker {
    /// Unless the last questions are still out, or the server has gone.
    pub(super) fn examine(&mut self, now: Instant, id: PoolId) {
        let pool = self.pool(id);
        let Some((exam, server)) =
            pool.exam.as_mut().and_then(|exam| Some((exam, pool.queue.try_checkout(now)?)))
        else {
            return;
        };
        let sql = exam.begin(now);
        self.ask_host(now, server, sql, now);
    }

    fn ask_host(&mut self, now: Instant, server: ConnId, sql: &str, began: Instant) {
        self.outbox.send(server, |out| encode::query(out, sql));
        self.start_errand(now, server, Chore::Exam);
        self.arm(server, began + self.config.monitor_timeout);
    }

    pub(super) fn continue_exam(&mut self, now: Instant, id: ConnId) {
        let server = self.conns.server(id);
        let Use::Errand(errand, _) = &server.usage else { unreachable!("an exam is an errand") };
        let pool = pool_in(&mut self.pools, server.backend.pool);
        let (exam, pool_id) = (pool.exam.as_mut().expect("a monitor has its exam"), pool.id);
        let answer = errand.error().map_or(Ok(errand.rows().1), Err);
        let finding = match exam.advance(answer, &self.config.watch_rules(&pool.terms.route.database)) {
            Progress::Ask(sql) => {
                let began = exam.asked();
                return self.ask_host(now, id, &sql, began);
            }
            Progress::Done(reading) => Finding::Answered(reading),
            Progress::Failed(error) => Finding::Refused(error, None),
        };
        self.report(pool_id, Event::Found(finding));
        self.tend(now, id);
    }

    pub(super) fn time_out_exam(&mut self, now: Instant, id: ConnId) {
        self.marks.hit(Mark::MonitorTimedOut);
        let (pool, reason) = (self.conns.server(id).backend.pool, "no answer within monitor_timeout");
        self.report(pool, Event::Found(Finding::Unreachable(reason.into())));
        self.retire(now, id, &reason, Exit::Quiet);
    }

    /// One lost backend says nothing of its host. The next connect will.
    pub(super) fn lose_exam(&mut self, pool: PoolId, reason: String) {
        if let Some(reading) = self.pool(pool).exam.as_mut().and_then(|exam| exam.abandon(reason)) {
            self.report(pool, Event::Found(Finding::Answered(reading)));
        }
    }

    /// The watch logs it, if it is news.
    pub(super) fn report_failed_monitor(
        &mut self,
        id: ConnId,
        Failure { error, is_transient, .. }: &Failure,
    ) {
        let connecting = self.conns.connecting(id);
        let text = String::from_utf8_lossy(error.field(b'M'));
        let cause = text.strip_prefix(&format!("could not connect to server {}: ", connecting.order.address));
        let finding = match &connecting.stage {
            _ if error.field(b'C').starts_with(b"57P") => Finding::Closed(error.to_string()),
            // The fault is our own.
            _ if *is_transient => return,
            Stage::Password => Finding::Refused(error.clone(), None),
            Stage::Tls(address) | Stage::Login(address, _) if !connecting.has_gone_quiet => {
                Finding::Refused(error.clone(), Some(address.clone()))
            }
            _ => Finding::Unreachable(
                cause.map_or_else(|| error.to_string(), |cause| cause.escape_debug().to_string()),
            ),
        };
        let pool = connecting.pool;
        self.report(pool, Event::Found(finding));
    }
}
