//! Work with prepared statements. The author does not hear the replies, so after an error its idea of what is
//! prepared is wrong, which makes for duplicates and unknown names.

use super::request::{NAMES, Part, Text};
use super::{Author, Form};
use crate::postgres::{Statement, Template};
use crate::rng::Rng;

/// More than the pooler collects of any other message.
pub(in crate::world) const LONG_PADDING: usize = 17_000;

impl Author {
    pub(super) fn use_statements(&mut self, rng: &mut Rng) {
        let mut parts = Vec::new();
        match rng.below(100) {
            0..8 => (0..rng.range(1..3)).for_each(|_| self.only_prepare(rng, &mut parts)),
            8..12 => return self.deallocate(rng),
            12..18 => {
                let statement = self.change_of_meaning(rng);
                return self.request(rng, vec![statement]);
            }
            _ => (0..*rng.pick(&[1, 1, 1, 2, 2, 4])).for_each(|_| self.use_one(rng, &mut parts)),
        }
        self.send_request(rng, Form::Batch, parts);
    }

    fn only_prepare(&mut self, rng: &mut Rng, parts: &mut Vec<Part>) {
        let slot = rng.below(NAMES.len() as u64) as usize;
        if self.is_prepared[slot] && rng.chance(0.9) {
            self.close(slot, parts);
        }
        self.prepare(rng, slot, parts);
    }

    fn use_one(&mut self, rng: &mut Rng, parts: &mut Vec<Part>) {
        let slot = rng.below(NAMES.len() as u64) as usize;
        let name = NAMES[slot];
        if !self.is_prepared[slot] && rng.chance(0.9) {
            self.prepare(rng, slot, parts);
            parts.extend(rng.chance(0.3).then_some(Part::Describe(name)));
        }
        match rng.below(100) {
            0..8 => parts.push(Part::Describe(name)),
            8..12 => self.close(slot, parts),
            12..18 => {
                self.close(slot, parts);
                self.prepare(rng, slot, parts);
            }
            18..20 => self.prepare(rng, slot, parts),
            20 => parts.extend([Part::Misprepare(name), Part::Describe(name)]),
            21..32 => {
                let statement = match rng.below(11) {
                    0..3 => Statement::RuntimeError,
                    3..5 => self.change_of_meaning(rng),
                    5 => self.deallocation(rng),
                    _ => self.statement(rng),
                };
                parts.push(Part::Run(statement, self.number()));
            }
            _ => parts.push(Part::Execute(name, self.number())),
        }
    }

    fn close(&mut self, slot: usize, parts: &mut Vec<Part>) {
        self.is_prepared[slot] = false;
        parts.push(Part::Close(NAMES[slot]));
    }

    fn prepare(&mut self, rng: &mut Rng, slot: usize, parts: &mut Vec<Part>) {
        let template = match rng.below(12) {
            0..3 => Template::Sum { label: *rng.pick(&[100, 200]) },
            3 => Template::Sum { label: 1000 + 10 * self.client },
            4..7 => Template::Instant,
            7..9 => Template::Shaped,
            9 => Template::Keyed,
            _ => Template::Write,
        };
        let declares_int8 = matches!(template, Template::Sum { .. }) && rng.chance(0.3);
        let padding = if rng.chance(self.habits.floods * 4.0) {
            LONG_PADDING
        } else {
            *rng.pick(&[0, 0, 0, 0, 0, 600])
        };
        self.is_prepared[slot] = true;
        parts.push(Part::Prepare(NAMES[slot], Text { template, declares_int8, padding }));
    }

    fn deallocate(&mut self, rng: &mut Rng) {
        let mut statements = vec![self.deallocation(rng)];
        if rng.chance(0.3) {
            let other = match rng.below(3) {
                0 => self.deallocation(rng),
                1 => Statement::RuntimeError,
                _ => Statement::Echo,
            };
            statements.insert(rng.below(2) as usize, other);
        }
        self.request(rng, statements);
    }

    fn deallocation(&mut self, rng: &mut Rng) -> Statement {
        let slot = rng.below(NAMES.len() as u64) as usize;
        if slot == 0 {
            self.is_prepared.fill(false);
            return rng.pick(&[Statement::DeallocateAll, Statement::DiscardAll]).clone();
        }
        self.is_prepared[slot] = false;
        Statement::Deallocate { name: NAMES[slot] }
    }

    fn change_of_meaning(&mut self, rng: &mut Rng) -> Statement {
        let (name, value) =
            ("TimeZone".into(), (*rng.pick(&["Europe/Berlin", "America/New_York", "UTC"])).into());
        match rng.below(8) {
            0 => Statement::ResetAll,
            1 => Statement::Reset { name },
            2 | 3 if self.block.is_some() => Statement::SetLocal { name, value },
            _ => Statement::Set { name, value },
        }
    }
}
