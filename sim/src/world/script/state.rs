//! Work that leaves state in a session. The author does not hear the replies, so after an error it drops what it
//! does not have and makes what it has already.

use super::{Author, CHANNELS, Form, Part, Step};
use crate::postgres::{Holding, Naming, ROLES, Statement};
use crate::rng::Rng;

const SAVEPOINTS: [&str; 2] = ["outer_one", "inner_one"];

impl Author {
    /// Returns false if this is to be other work.
    pub(super) fn leave_state(&mut self, rng: &mut Rng) -> bool {
        let Some(first) = self.stateful(rng) else { return false };
        let mut statements = vec![first];
        while rng.chance(0.25) {
            let other = self.stateful(rng).unwrap_or_else(|| self.statement(rng));
            statements.insert(rng.below(statements.len() as u64 + 1) as usize, other);
        }
        if statements.iter().any(|statement| statement.parameter().is_some()) {
            let parts = statements.into_iter().map(|it| Part::Run(it, self.number())).collect();
            self.send_request(rng, Form::Batch, parts);
        } else {
            self.request(rng, statements);
        }
        true
    }

    fn stateful(&mut self, rng: &mut Rng) -> Option<Statement> {
        let leanings = self.habits.state;
        if !self.held.is_empty() && rng.chance(0.45) {
            return Some(Statement::Release(
                self.held.swap_remove(rng.below(self.held.len() as u64) as usize),
            ));
        }
        Some(match () {
            () if rng.chance(leanings.notifies) => {
                Statement::Notify { channel: (*rng.pick(&CHANNELS)).into() }
            }
            () if !self.terms.may_leave_state => return None,
            () if rng.chance(leanings.sets) => self.assignment(rng),
            () if rng.chance(leanings.holds) => self.acquisition(rng),
            () if rng.chance(leanings.listens) => {
                let channel = (*rng.pick(&CHANNELS)).into();
                match rng.below(10) {
                    0 => Statement::UnlistenAll,
                    1..4 => Statement::Unlisten { channel },
                    _ => Statement::Listen { channel },
                }
            }
            () => return None,
        })
    }

    fn assignment(&mut self, rng: &mut Rng) -> Statement {
        let own = format!("c{}", self.client);
        let (name, value) = match rng.below(16) {
            0 | 1 if self.terms.hides_state => return Statement::SetOutOfSight,
            0..4 => ("app.tenant", *rng.pick(&[&own, "shared", "it's", ""])),
            4 => ("app.region", *rng.pick(&[&own, "shared"])),
            5..9 => ("role", *rng.pick(&[ROLES[0], ROLES[0], ROLES[1], "none"])),
            9 => ("session_authorization", *rng.pick(&ROLES)),
            10 | 11 => ("session_replication_role", *rng.pick(&["local", "origin"])),
            // These two are judged in every run, as a startup packet may set them.
            12 if self.terms.keeps_state => ("search_path", &*own),
            13 if self.terms.keeps_state => ("extra_float_digits", *rng.pick(&["1", "2"])),
            _ => ("app.tenant", &*own),
        };
        let may_be_at_startup = matches!(name, "search_path" | "extra_float_digits");
        let (name, value, is_local) = (name.to_owned(), value.to_owned(), rng.chance(0.15));
        match rng.below(10) {
            0..2 if !may_be_at_startup => Statement::Reset { name },
            0..6 if is_local && self.block.is_some() => Statement::SetLocal { name, value },
            0..6 => Statement::Set { name, value },
            _ => {
                let is_computed = self.terms.keeps_state && rng.chance(self.habits.state.holds / 2.0);
                let naming = *rng.pick(&[Naming::Literal, Naming::Bound]);
                let naming = if is_computed { Naming::Computed } else { naming };
                Statement::SetConfig { name, value, naming, is_local }
            }
        }
    }

    fn acquisition(&mut self, rng: &mut Rng) -> Statement {
        if self.terms.may_load && rng.chance(0.02) {
            return Statement::Acquire(Holding::Library);
        }
        let holding = *rng.pick(&Holding::ALL[..4]);
        self.held.push(holding);
        match holding {
            Holding::AdvisoryLock if rng.chance(0.15) => Statement::LockInBlock,
            _ => Statement::Acquire(holding),
        }
    }

    /// Inside a block.
    pub(super) fn nest(&mut self, rng: &mut Rng, is_pipelined: bool) {
        let depth = rng.range(1..3) as usize;
        let breathe = |author: &mut Self| author.steps.extend((!is_pipelined).then_some(Step::AwaitReplies));
        for name in &SAVEPOINTS[..depth] {
            self.request(rng, vec![Statement::Savepoint(name)]);
            breathe(self);
            self.work(rng);
            breathe(self);
        }
        let name = *rng.pick(&SAVEPOINTS[..depth]);
        let end =
            if rng.chance(0.7) { Statement::RollbackTo(name) } else { Statement::ReleaseSavepoint(name) };
        self.request(rng, vec![end]);
    }
}
