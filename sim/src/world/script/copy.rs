//! Work in which a client streams data: COPY, and replication.

use super::{Author, Form, Part, Request, Step};
use crate::postgres::Statement;
use crate::rng::Rng;
use crate::wire;

impl Author {
    pub(super) fn copy_in(&mut self, rng: &mut Rng) {
        let statement = if rng.chance(0.2) { Statement::CopyInFailingEarly } else { Statement::CopyIn };
        let (number, is_batch, sends_copy_fail) = (self.number(), rng.chance(0.5), rng.chance(0.15));
        let (sql, part, client) =
            (statement.to_sql(self.tag(number)), Part::Run(statement, number), self.client);
        let request = Request::new(if is_batch { Form::Batch } else { Form::Query }, vec![part.clone()]);
        self.steps.push_back(Step::Expect(Request { has_two_syncs: is_batch, sends_copy_fail, ..request }));
        match is_batch {
            // As libpq does.
            true => self.send(|out| {
                part.encode(out, client, true);
                wire::sync(out);
            }),
            false => self.send(|out| wire::query(out, &sql)),
        }
        if rng.chance(0.6) {
            self.steps.push_back(Step::AwaitCopyIn);
        }
        for _ in 0..rng.below(4) {
            let row = self.number();
            self.writes.push(row);
            let line = if rng.chance(0.1) { "bad\n".to_owned() } else { format!("{}\n", self.tag(row)) };
            self.send(|out| wire::copy_data(out, line.as_bytes()));
            self.maybe_stall(rng);
        }
        self.send(|out| if sends_copy_fail { wire::copy_fail(out, "no") } else { wire::copy_done(out) });
        if is_batch {
            self.send(wire::sync);
        }
        self.steps.push_back(Step::EndOfCopy);
        if self.block.is_none() {
            self.commit();
        }
    }

    pub(super) fn stream(&mut self, rng: &mut Rng) {
        let (number, echoes) = (self.number(), rng.below(3) as u32);
        let request = Request::new(Form::Query, vec![Part::Run(Statement::StartReplication, number)]);
        let tag = self.tag(number);
        self.steps.push_back(Step::Expect(Request { echoes, ..request }));
        self.send(|out| wire::query(out, &Statement::StartReplication.to_sql(tag)));
        self.steps.push_back(Step::AwaitCopyIn);
        for _ in 0..echoes {
            self.send(|out| wire::copy_data(out, tag.to_string().as_bytes()));
            self.maybe_stall(rng);
        }
        self.send(wire::copy_done);
        self.steps.push_back(Step::EndOfCopy);
    }
}
