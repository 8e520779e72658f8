//! `auth_file`: PgBouncer's `"user" "password"` lines, or the `user:password` lines of Pgpool-II's
//! `pool_passwd`.

use super::error::{ConfigError, Location};
use super::is_valid_name;
use super::kind::{Kind, NAME};
use super::secret::{PASSWORD_BYTES_MAX, Secret, Users};
use super::text::{decode, is_blank_or_comment, lookalike_hint, take_quoted};

/// `file` only names the file in errors. The first entry decides the format.
pub fn parse_auth_file(file: &str, bytes: &[u8]) -> Result<Users, ConfigError> {
    let file = Location::file(file);
    let text = decode(&file, bytes)?;
    let lines =
        || text.lines().map(str::trim_start).enumerate().filter(|(_, line)| !is_blank_or_comment(line));
    let is_pool_passwd = lines().next().is_some_and(|(_, line)| split_at_colon(line).is_some());
    let parse = if is_pool_passwd { parse_pool_passwd_line } else { parse_quoted_line };
    let mut entries = lines()
        .map(|(index, line)| {
            parse(line).map_err(|problem| file.line(index).error(problem + lookalike_hint(line)))
        })
        .collect::<Result<Vec<_>, _>>()?;
    // Of two lines for one user, PgBouncer takes the later and Pgpool-II the earlier.
    if is_pool_passwd {
        entries.reverse();
    }
    let mut users = Users::new();
    users.extend(entries);
    Ok(users)
}

fn parse_quoted_line(line: &str) -> Result<(String, Secret), String> {
    const SYNTAX: &str = r#"expected "user" "password", each in double quotes, with "" for a quote inside"#;
    let (user, rest) = take_quoted(line, '"').ok_or(SYNTAX)?;
    let (password, rest) = take_quoted(rest.trim_start(), '"').ok_or(SYNTAX)?;
    // Further fields are ignored, but text that touches the quote is the rest of a password.
    if !rest.starts_with(char::is_whitespace) && !is_blank_or_comment(rest) {
        return Err(SYNTAX.into());
    }
    entry(user, Secret::from_stored(&password))
}

fn parse_pool_passwd_line(line: &str) -> Result<(String, Secret), String> {
    let (user, stored) = split_at_colon(line).ok_or("expected user:password, like the file's first entry")?;
    if stored.starts_with("AES") {
        return Err("password: AES entries are not read, since only Pgpool-II's key file can decrypt them; \
                    write TEXT and the password, or the role's rolpassword from pg_authid"
            .into());
    }
    let secret = match Secret::from_stored(stored.trim_end()) {
        Some(Secret::Plain(_)) if ends_in_bare_blank(stored) => {
            return Err("password: ends in a blank; remove it, or put a backslash before it".into());
        }
        Some(Secret::Plain(_)) => {
            // Pgpool-II would cut the password short there.
            let (password, None) = unescape_field(stored.strip_prefix("TEXT").unwrap_or(stored)) else {
                return Err(r"password: expected \: for a colon, and no further field".into());
            };
            (password.len() <= PASSWORD_BYTES_MAX).then_some(Secret::Plain(password))
        }
        hashed => hashed,
    };
    entry(user, secret)
}

/// Pgpool-II takes it for part of the password, but it is more likely a slip that nobody can see.
fn ends_in_bare_blank(text: &str) -> bool {
    let backslashes = |before: &str| before.len() - before.trim_end_matches('\\').len();
    text.strip_suffix([' ', '\t']).is_some_and(|before| backslashes(before) % 2 == 0)
}

/// A quote before the colon is the mark of the other format, even of a line that is wrong in it.
fn split_at_colon(line: &str) -> Option<(String, &str)> {
    let (user, rest) = unescape_field(line);
    rest.filter(|_| !user.contains('"')).map(|rest| (user, rest))
}

/// The text up to a colon that has no backslash before it, and what follows that colon.
fn unescape_field(text: &str) -> (String, Option<&str>) {
    let mut field = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => return (field, Some(characters.as_str())),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    (field, None)
}

fn entry(user: String, secret: Option<Secret>) -> Result<(String, Secret), String> {
    if !is_valid_name(&user) {
        return Err(format!("user: expected {}", NAME.expected()));
    }
    let secret = secret.ok_or_else(|| {
        format!("password: expected at most {PASSWORD_BYTES_MAX} bytes, and a SCRAM secret to be whole")
    })?;
    Ok((user, secret))
}
