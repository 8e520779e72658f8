//! The settings and locks that the body of a `DO` names. Whatever its language, it is read as PL/pgSQL.

use super::hints::{Hint, Pin, Spotter};
use super::lexer::{Lexer, Token};
use super::{Dialect, Effect, Head, Step, add};

/// It is fed all that follows the opening quote. The closing one opens a string here, which hides the rest.
#[derive(Debug)]
pub(super) struct Block {
    dialect: Dialect,
    lexer: Lexer,
    head: Head,
    spotter: Spotter,
    steps: Vec<Step>,
}

impl Block {
    pub(super) fn new(dialect: Dialect) -> Self {
        let (lexer, head) = (Lexer::new(dialect), Head::new());
        Self { dialect, lexer, head, spotter: Spotter::of_expressions(), steps: Vec::new() }
    }

    pub(super) fn feed(&mut self, mut bytes: &[u8]) {
        while let Some(token) = self.lexer.next(&mut bytes) {
            let is = |word: &&str| self.lexer.name().eq_ignore_ascii_case(word.as_bytes());
            let precedes_statement = token == Token::Symbol(b';')
                || (token == Token::Word && ["begin", "then", "else", "loop"].iter().any(is));
            let note = &mut |hint| keep(&mut self.steps, Effect::Hint(hint));
            self.spotter.push(token, &mut self.lexer, self.dialect, note);
            if precedes_statement {
                self.head.read(self.dialect, false, &mut |effect| keep(&mut self.steps, effect));
                self.head.clear();
            } else if !self.head.is_settled() {
                self.head.push(token, self.lexer.name(), self.dialect);
            }
        }
    }

    pub(super) fn effects(self) -> impl Iterator<Item = Effect> {
        self.steps.into_iter().map(|step| step.effect)
    }
}

/// No statement of a block is sure to run. A lock outlasts a block that fails, of which no tag tells.
fn keep(steps: &mut Vec<Step>, effect: Effect) {
    match effect {
        Effect::Hint(Hint::Setting(_) | Hint::Unlock) => add(steps, 0, effect),
        Effect::Hint(Hint::Pin { pin: pin @ (Pin::Setting | Pin::AdvisoryLock), .. }) => {
            add(steps, 0, Effect::Hint(Hint::Pin { pin, is_sure: false }))
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::{Scanner, scan};

    #[test]
    fn a_body_gives_its_settings_and_locks_whole_and_in_pieces() {
        let set = |name: &str| Hint::Setting(name.as_bytes().into());
        let maybe = |pin| Hint::Pin { pin, is_sure: false };
        for (sql, hints) in [
            ("DO $$ BEGIN SET a = 1; IF x THEN SET ROLE b; END IF; END $$", vec![set("a"), set("role")]),
            (
                "do language plpgsql $x$begin x := set_config('A.b', case when y then '' end, false); end$x$",
                vec![set("a.b")],
            ),
            ("DO 'BEGIN RESET a; END' LANGUAGE plpgsql; SET b = 1", vec![set("a"), set("b")]),
            ("DO $$ BEGIN PERFORM set_config(name, '', false); END $$", vec![maybe(Pin::Setting)]),
            ("DO $$ BEGIN PERFORM pg_advisory_lock(1); END $$", vec![maybe(Pin::AdvisoryLock)]),
            ("DO $$ BEGIN SET LOCAL a = 1; UPDATE t SET b = 'x; SET c = 1'; END $$", vec![]),
            ("DO $$ BEGIN END $$; SELECT $$ BEGIN SET a = 1; $$", vec![]),
        ] {
            let (steps, mut scanner) =
                (scan(sql.as_bytes(), Dialect::default()), Scanner::new(Dialect::default()));
            sql.bytes().for_each(|byte| scanner.feed(&[byte]));
            assert_eq!(scanner.finish(), steps, "{sql}");
            let effects: Vec<_> = steps.into_iter().map(|step| step.effect).collect();
            assert_eq!(effects, hints.into_iter().map(Effect::Hint).collect::<Vec<_>>(), "{sql}");
        }
    }
}
