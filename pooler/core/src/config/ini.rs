//! PgBouncer's file format.

use super::connection_string;
use super::document::{Assignment, Document, Entry, Section, Value};
use super::error::{ConfigError, Location};
use super::text::{Includes, ReadFile, decode, is_blank_or_comment, read_file, take_either_quoted};

pub(super) fn parse(file: &Location, text: &str, read: ReadFile<'_>) -> Result<Document, ConfigError> {
    let document = Document { is_ini: true, ..Document::default() };
    let mut parser = Parser { read, document, section: None, includes: Includes::default() };
    parser.parse_file(file, text, 0)?;
    Ok(parser.document)
}

struct Parser<'a> {
    read: ReadFile<'a>,
    document: Document,
    /// Carries into an included file and back out of it, as in PgBouncer.
    section: Option<Section>,
    includes: Includes,
}

impl Parser<'_> {
    fn parse_file(&mut self, file: &Location, text: &str, depth: usize) -> Result<(), ConfigError> {
        for (index, line) in text.lines().map(str::trim).enumerate() {
            if is_blank_or_comment(line) {
                continue;
            }
            let at = file.line(index);
            if let Some(path) = line.strip_prefix("%include") {
                self.include(&at, path, depth + 1)?;
            } else if let Some(header) = line.strip_prefix('[') {
                let (name, _) = header
                    .split_once(']')
                    .filter(|(_, rest)| is_blank_or_comment(rest))
                    .ok_or_else(|| at.error("expected [section] on a line of its own"))?;
                self.section = Some(Section::named(&at, name.trim())?);
            } else {
                self.assign(at, line)?;
            }
        }
        Ok(())
    }

    fn include(&mut self, at: &Location, argument: &str, depth: usize) -> Result<(), ConfigError> {
        let path = unquote(without_comment(argument.trim()));
        if path.is_empty() || !argument.starts_with(char::is_whitespace) {
            return Err(at.error("expected %include and the path of a file"));
        }
        let fail = |problem: String| at.error(format_args!("%include: {problem}"));
        self.includes.admit(depth).map_err(fail)?;
        let bytes = read_file(self.read, at, "%include", path)?;
        self.includes.charge(bytes.len()).map_err(fail)?;
        let file = Location::file(path);
        self.parse_file(&file, &decode(&file, &bytes)?, depth)
    }

    fn assign(&mut self, at: Location, line: &str) -> Result<(), ConfigError> {
        let (name, value) = split_assignment(line).ok_or_else(|| {
            at.error("expected name = value, with single quotes around a name that has unusual characters")
        })?;
        match self.section {
            None => return Err(at.error("expected a section such as [pgbouncer] before the first setting")),
            Some(Section::Global) => {
                // In SQL, in a password and in prose, `;` and `#` start no comment.
                let key = name.to_ascii_lowercase();
                let is_verbatim =
                    key.ends_with("_query") || ["auth_ldap_options", "login_notify_message"].contains(&&*key);
                let text = unquote(if is_verbatim { value } else { without_comment(value) });
                self.document.globals.push(Assignment::new(&at, &name, Value::Text(text.to_owned())));
            }
            Some(Section::List(list)) => {
                // Pairs never begin with a quote, so such a quote is around them all.
                let whole = take_either_quoted(value).filter(|(_, rest)| is_blank_or_comment(rest));
                let pairs = whole.as_ref().map_or(value, |(pairs, _)| pairs);
                let assignments = connection_string::parse(&at, &list.subject(&name), pairs)?;
                self.document.entries.push(Entry { at, list, name, assignments });
            }
        }
        Ok(())
    }
}

pub(super) fn split_assignment(line: &str) -> Option<(String, &str)> {
    let (name, rest) = take_either_quoted(line).or_else(|| {
        let end = line.find(|c: char| !c.is_alphanumeric() && !"_.-*".contains(c))?;
        let (name, rest) = line.split_at(end);
        (!name.is_empty()).then(|| (name.to_owned(), rest))
    })?;
    Some((name, rest.trim_start().strip_prefix('=')?.trim_start()))
}

/// Cuts at a `#` or `;` that starts a word, outside a leading quoted string.
fn without_comment(value: &str) -> &str {
    let unquoted = take_either_quoted(value);
    let quoted_bytes = unquoted.map_or(0, |(_, rest)| value.len() - rest.len());
    value
        .match_indices(['#', ';'])
        .filter(|&(index, _)| index >= quoted_bytes)
        .map(|(index, _)| value.split_at(index).0)
        .find(|before| before.chars().next_back().is_none_or(char::is_whitespace))
        .map_or(value, str::trim_end)
}

fn unquote(value: &str) -> &str {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote).filter(|text| !text.contains(quote));
    inside('\'').or_else(|| inside('"')).unwrap_or(value)
}
