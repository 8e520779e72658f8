//! A word of an HBA or ident file that stands for users or databases.

use super::NAME_BYTES_MAX;
use super::pattern::Pattern;
use super::records::Word;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Names {
    All,
    One(String),
    Matching(Pattern),
}

impl Names {
    pub(super) fn parse(word: &Word) -> Result<Self, String> {
        if word.unquoted() == Some("all") {
            return Ok(Self::All);
        }
        // Quotes do not make a name of it: they are how a pattern gets its commas and blanks.
        match word.text.strip_prefix('/') {
            Some(pattern) => Pattern::new(pattern).map(Self::Matching),
            // It could never match, which on a `reject` line would let its owner in.
            None if word.text.len() > NAME_BYTES_MAX => {
                Err(format!("expected a name of at most {NAME_BYTES_MAX} bytes"))
            }
            None => Ok(Self::One(word.text.clone())),
        }
    }

    pub(super) fn parse_user(word: &Word) -> Result<Self, String> {
        if word.unquoted().is_some_and(|text| text.starts_with('+')) {
            return Err("+group is not supported, since only the server knows its members; list them".into());
        }
        Self::parse(word)
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::One(one) => one == name,
            Self::Matching(pattern) => pattern.matches(name),
        }
    }
}
