//! The console's language: one command to a query, with keywords in any case and names as they are spelled.

use super::views::View;
use super::{Command, refusal};
use crate::mail::Shutdown;
use crate::wire::ErrorResponse;

/// How much of an invalid command its error repeats.
const QUOTED_CHARACTERS_MAX: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Statement {
    /// Nothing but blanks and comments, which is how drivers ping.
    Empty,
    Help,
    Show(View),
    /// Of a parameter that drivers set when they connect.
    IgnoredSet,
    /// What is wrong with its argument is told only to those who may run it.
    Command(Result<Command, &'static str>),
}

impl Statement {
    pub(super) fn parse(text: &[u8]) -> Result<Self, ErrorResponse> {
        let statement = str::from_utf8(text).ok().and_then(|text| {
            let mut cursor = Cursor(text);
            let statement = cursor.statement()?;
            cursor.is_at_end().then_some(statement)
        });
        statement.ok_or_else(|| invalid(&String::from_utf8_lossy(text)))
    }

    pub(super) fn view(&self) -> Option<View> {
        match self {
            Self::Show(view) => Some(*view),
            _ => None,
        }
    }
}

fn invalid(text: &str) -> ErrorResponse {
    let mut cursor = Cursor(text);
    let mut shown = text;
    // What follows the key may be a secret.
    if cursor.keyword("set") {
        cursor.name();
        shown = &text[..text.len() - cursor.0.len()];
    }
    let shown: String = shown.chars().take(QUOTED_CHARACTERS_MAX).collect();
    refusal(format_args!("invalid command '{shown}', use SHOW HELP;"))
}

/// A name with any other character needs quotes.
pub(super) fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// What is left of the text. A step that finds nothing moves past blanks and comments at most.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn statement(&mut self) -> Option<Statement> {
        let Some(verb) = self.word() else { return Some(Statement::Empty) };
        let (no_database, no_client) = ("a database is required", "invalid client pointer supplied");
        Some(Statement::Command(match &*verb.to_ascii_lowercase() {
            "show" | "select" => return self.show(),
            "set" => return self.set(),
            "pause" => Ok(Command::Pause(self.name())),
            "resume" => Ok(Command::Resume(self.name())),
            "reconnect" => Ok(Command::Reconnect(self.name())),
            "wait_close" => Ok(Command::WaitClose(self.name())),
            "kill" => Ok(Command::Kill(self.name())),
            "disable" => self.name().map(Command::Disable).ok_or(no_database),
            "enable" => self.name().map(Command::Enable).ok_or(no_database),
            "kill_client" => self.id().map(Command::KillClient).ok_or(no_client),
            "cancel_client" => self.id().map(Command::CancelClient).ok_or(no_client),
            "reclaim" => self.id().map(Command::Reclaim).ok_or("a peer_id is required"),
            "reload" => Ok(Command::Reload),
            "shutdown" => {
                Ok(Command::Shutdown(match self.name().map(|how| how.to_ascii_lowercase()).as_deref() {
                    None => None,
                    Some("wait_for_clients") => Some(Shutdown::WaitForClients),
                    Some("wait_for_servers") => Some(Shutdown::WaitForServers),
                    Some(_) => return None,
                }))
            }
            _ => return None,
        }))
    }

    fn show(&mut self) -> Option<Statement> {
        match &*self.name()?.to_ascii_lowercase() {
            "help" => Some(Statement::Help),
            name => View::named(name).map(Statement::Show),
        }
    }

    fn set(&mut self) -> Option<Statement> {
        let key = self.name()?.to_ascii_lowercase();
        if !(self.symbol('=') || self.keyword("to")) {
            return None;
        }
        let value = self.quoted('\'').or_else(|| self.quoted('"')).or_else(|| {
            self.take(|next| !next.is_whitespace() && !matches!(next, ';' | '\'' | '"')).map(str::to_owned)
        })?;
        if key == "application_name" || matches!(View::named(&key), Some(View::Parameter(..))) {
            return Some(Statement::IgnoredSet);
        }
        Some(Statement::Command(Ok(Command::Set { key, value: value.into() })))
    }

    fn id<T: std::str::FromStr>(&mut self) -> Option<T> {
        self.name()?.parse().ok()
    }

    fn name(&mut self) -> Option<String> {
        self.quoted('"').or_else(|| self.word().map(str::to_owned))
    }

    fn word(&mut self) -> Option<&'a str> {
        self.take(is_in_word)
    }

    fn keyword(&mut self, wanted: &str) -> bool {
        self.word().is_some_and(|word| word.eq_ignore_ascii_case(wanted))
    }

    fn take(&mut self, belongs: impl Fn(char) -> bool) -> Option<&'a str> {
        self.skip_blanks();
        let (taken, rest) = self.0.split_at(self.0.find(|next| !belongs(next)).unwrap_or(self.0.len()));
        self.0 = rest;
        Some(taken).filter(|taken| !taken.is_empty())
    }

    /// A quote inside is doubled.
    fn quoted(&mut self, quote: char) -> Option<String> {
        self.skip_blanks();
        let (mut text, mut rest) = (String::new(), self.0.strip_prefix(quote)?);
        loop {
            let (piece, after) = rest.split_once(quote)?;
            text.push_str(piece);
            let Some(more) = after.strip_prefix(quote) else {
                self.0 = after;
                return Some(text);
            };
            text.push(quote);
            rest = more;
        }
    }

    fn symbol(&mut self, symbol: char) -> bool {
        self.skip_blanks();
        self.0.strip_prefix(symbol).map(|rest| self.0 = rest).is_some()
    }

    fn is_at_end(&mut self) -> bool {
        while self.symbol(';') {}
        self.0.is_empty()
    }

    fn skip_blanks(&mut self) {
        loop {
            self.0 = self.0.trim_start();
            self.0 = match self.0.split_at_checked(2) {
                Some(("--", comment)) => comment.split_once('\n').map_or("", |(_, rest)| rest),
                Some(("/*", comment)) => match comment.split_once("*/") {
                    Some((_, rest)) => rest,
                    None => return,
                },
                _ => return,
            };
        }
    }
}
