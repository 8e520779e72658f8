//! The syntax that HBA and ident files share: words, lists, continued lines and included files.
//!
//! See "The pg_hba.conf File" in the PostgreSQL manual.

use std::io;
use std::path::Path;

use super::error::{ConfigError, Location};
use super::text::{Includes, NO_BREAK_SPACES, ReadFile, decode, take_quoted};

const BLANKS: [char; 2] = [' ', '\t'];

/// A line with what continues it. A field is a list, and is empty only if it names empty files.
pub(super) struct Record {
    pub(super) at: Location,
    pub(super) fields: Vec<Vec<Word>>,
}

pub(super) struct Word {
    pub(super) text: String,
    /// Whether it starts with a quote, which makes a keyword a name.
    is_quoted: bool,
}

impl Word {
    pub(super) fn unquoted(&self) -> Option<&str> {
        (!self.is_quoted).then_some(&self.text)
    }
}

/// `setting` is the one that names the file.
pub(super) fn read_records(
    setting: &str,
    path: &str,
    read: ReadFile<'_>,
) -> Result<Vec<Record>, ConfigError> {
    let bytes = read(path).map_err(|error| {
        Location::file(path).error(format_args!("{setting}: cannot read the file: {error}"))
    })?;
    Reader { read, includes: Includes::default() }.records(path, &bytes, 0)
}

/// The one word of a field that takes no list.
pub(super) fn single<'a>(field: Option<&'a Vec<Word>>, what: &str) -> Result<&'a Word, String> {
    match field.map(Vec::as_slice) {
        Some([word]) => Ok(word),
        Some(_) => Err(format!("expected one {what}, not a list")),
        None => Err(format!("the line ends before the {what}")),
    }
}

/// A comma that touches a word continues its field. Other commas count as blanks.
pub(super) fn split_fields(line: &str) -> Result<Vec<Vec<Word>>, String> {
    let mut fields: Vec<Vec<Word>> = Vec::new();
    let mut rest = line;
    loop {
        let continues = rest.starts_with(',');
        rest = rest.trim_start_matches(|c| c == ',' || BLANKS.contains(&c));
        if rest.is_empty() || rest.starts_with('#') {
            return Ok(fields);
        }
        let word = take_word(&mut rest)?;
        match fields.last_mut().filter(|_| continues) {
            Some(field) => field.push(word),
            None => fields.push(vec![word]),
        }
    }
}

/// Any part of a word may be in quotes.
fn take_word(rest: &mut &str) -> Result<Word, String> {
    let mut word = Word { text: String::new(), is_quoted: rest.starts_with('"') };
    loop {
        let end = rest.find(|c| matches!(c, '"' | ',' | '#') || BLANKS.contains(&c)).unwrap_or(rest.len());
        let (bare, after) = rest.split_at(end);
        // It would join two fields, or make a name that never matches, even on a `reject` line.
        if bare.contains(NO_BREAK_SPACES) {
            return Err("a no-break space outside quotes; replace it with a blank".into());
        }
        word.text.push_str(bare);
        *rest = after;
        if !after.starts_with('"') {
            return Ok(word);
        }
        let (quoted, after) = take_quoted(after, '"').ok_or("a quote is not closed")?;
        word.text.push_str(&quoted);
        *rest = after;
    }
}

/// Each with the index of its first line. A backslash continues a line even in quotes and comments.
fn joined_lines(text: &str) -> impl Iterator<Item = (usize, String)> {
    let mut lines = text.lines().enumerate();
    std::iter::from_fn(move || {
        let (index, mut line) = lines.next()?;
        let mut joined = String::new();
        while let Some(start) = line.strip_suffix('\\') {
            joined.push_str(start);
            line = lines.next().map_or("", |(_, next)| next);
        }
        Some((index, joined + line))
    })
}

struct Reader<'a> {
    read: ReadFile<'a>,
    includes: Includes,
}

/// A line that names another file.
struct Origin<'a> {
    at: &'a Location,
    path: &'a str,
    depth: usize,
    /// The name may then be the tail of a password that lacks its quotes.
    has_password: bool,
}

impl Reader<'_> {
    fn records(&mut self, path: &str, bytes: &[u8], depth: usize) -> Result<Vec<Record>, ConfigError> {
        let file = Location::file(path);
        let mut records = Vec::new();
        for (index, line) in joined_lines(&decode(&file, bytes)?) {
            let at = file.line(index);
            let origin = Origin { at: &at, path, depth, has_password: line.contains("ldapbindpasswd") };
            let fields = split_fields(&line).map_err(|problem| at.error(problem))?;
            let fields: Vec<_> =
                fields.into_iter().map(|field| self.expand(&origin, field)).collect::<Result<_, _>>()?;
            match self.follow_directive(&origin, &fields)? {
                Some(included) => records.extend(included),
                None if fields.is_empty() => {}
                None => records.push(Record { at, fields }),
            }
        }
        Ok(records)
    }

    /// Replaces each `@file` by all the words in that file.
    fn expand(&mut self, origin: &Origin<'_>, field: Vec<Word>) -> Result<Vec<Word>, ConfigError> {
        let mut words = Vec::new();
        for word in field {
            match word.unquoted().and_then(|text| text.strip_prefix('@')).filter(|name| !name.is_empty()) {
                Some(name) => {
                    let records = self.include(origin, "@", name)?;
                    words.extend(records.into_iter().flat_map(|record| record.fields).flatten());
                }
                None => words.push(word),
            }
        }
        Ok(words)
    }

    fn follow_directive(
        &mut self,
        origin: &Origin<'_>,
        fields: &[Vec<Word>],
    ) -> Result<Option<Vec<Record>>, ConfigError> {
        let [directive, name] = fields else { return Ok(None) };
        let ([directive], [name]) = (directive.as_slice(), name.as_slice()) else { return Ok(None) };
        match directive.text.as_str() {
            "include" | "include_if_exists" => self.include(origin, &directive.text, &name.text).map(Some),
            "include_dir" => Err(origin.at.error("include_dir is not supported; include each file by name")),
            _ => Ok(None),
        }
    }

    fn include(
        &mut self,
        origin: &Origin<'_>,
        directive: &str,
        name: &str,
    ) -> Result<Vec<Record>, ConfigError> {
        let fail = |problem: String| origin.at.error(format_args!("{directive}: {problem}"));
        let depth = origin.depth + 1;
        self.includes.admit(depth).map_err(fail)?;
        let path = Path::new(origin.path).with_file_name(name);
        let path = path.to_string_lossy();
        let bytes = match (self.read)(&path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == io::ErrorKind::NotFound && directive == "include_if_exists" => {
                return Ok(Vec::new());
            }
            Err(error) if origin.has_password => return Err(fail(format!("cannot read: {}", error.kind()))),
            Err(error) => return Err(fail(format!("cannot read {path:?}: {error}"))),
        };
        self.includes.charge(bytes.len()).map_err(fail)?;
        self.records(&path, &bytes, depth)
    }
}
