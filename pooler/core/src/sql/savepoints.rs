//! Which savepoint a statement means. Its command tag does not say.

use super::Dialect;
use super::lexer::{Lexer, Token};

/// A statement that decides what a transaction keeps.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Turn {
    Savepoint(Box<[u8]>),
    Release(Box<[u8]>),
    RollBackTo(Box<[u8]>),
    RollBack,
    /// It rolls back if the transaction has failed. Only a text's first statement can run then, and is listed.
    Commit,
}

/// Those of a whole text, in order.
pub(crate) fn turns(mut sql: &[u8], dialect: Dialect) -> Vec<Turn> {
    let (mut lexer, mut turns, mut is_first) = (Lexer::new(dialect), Vec::new(), true);
    // None of these statements has more words. A quoted name can only be the last.
    let (mut words, mut is_other) = (Vec::<Box<[u8]>>::new(), false);
    loop {
        let token = lexer.next(&mut sql).or_else(|| lexer.finish());
        match token {
            None | Some(Token::Symbol(b';')) => {
                let turn = read(&words).filter(|turn| !is_other && (is_first || *turn != Turn::Commit));
                turns.extend(turn);
                is_first &= words.is_empty() && !is_other;
                (words, is_other) = (Vec::new(), false);
            }
            Some(kind @ (Token::Word | Token::Quoted)) if words.len() < 5 => {
                let mut word: Box<[u8]> = lexer.name().into();
                dialect.fold(if kind == Token::Word { &mut word } else { &mut [] });
                words.push(word);
            }
            Some(_) => is_other = true,
        }
        if token.is_none() {
            return turns;
        }
    }
}

fn read(words: &[Box<[u8]>]) -> Option<Turn> {
    let (verb, last) = (&**words.first()?, words.last()?.clone());
    Some(match verb {
        b"savepoint" => Turn::Savepoint(last),
        b"release" => Turn::Release(last),
        b"rollback" if words.iter().any(|word| **word == *b"to") => Turn::RollBackTo(last),
        b"rollback" | b"abort" => Turn::RollBack,
        b"commit" | b"end" => Turn::Commit,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_its_savepoint() {
        let sql = r#"; END; SAVEPOINT A; select 'savepoint x; '; release "B"; RELEASE SAVEPOINT savepoint;
            rollback /* to */ work; ROLLBACK TRANSACTION TO SAVEPOINT "c d"; commit; rollback prepared 'x';
            abort and chain; rollback to e"#;
        let name = |name: &str| Box::from(name.as_bytes());
        let expected = [
            Turn::Commit,
            Turn::Savepoint(name("a")),
            Turn::Release(name("B")),
            Turn::Release(name("savepoint")),
            Turn::RollBack,
            Turn::RollBackTo(name("c d")),
            Turn::RollBack,
            Turn::RollBackTo(name("e")),
        ];
        assert_eq!(turns(sql.as_bytes(), Dialect::default()), expected);
    }
}
