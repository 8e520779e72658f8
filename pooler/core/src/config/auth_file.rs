//! The `"user" "password"` lines of `auth_file`.

use super::error::{ConfigError, Location};
use super::is_valid_name;
use super::kind::{Kind, NAME};
use super::secret::{PASSWORD_BYTES_MAX, Secret, Users};
use super::text::{decode, is_blank_or_comment, take_quoted};

/// `file` only names the file in errors. Of two lines for one user, the later counts.
pub fn parse_auth_file(file: &str, bytes: &[u8]) -> Result<Users, ConfigError> {
    let file = Location::file(file);
    decode(&file, bytes)?
        .lines()
        .enumerate()
        .filter(|(_, line)| !is_blank_or_comment(line))
        .map(|(index, line)| parse_line(line).map_err(|problem| file.line(index).error(problem)))
        .collect()
}

fn parse_line(line: &str) -> Result<(String, Secret), String> {
    const SYNTAX: &str = r#"expected "user" "password", each in double quotes, with "" for a quote inside"#;
    let (user, rest) = take_quoted(line.trim_start(), '"').ok_or(SYNTAX)?;
    let (password, rest) = take_quoted(rest.trim_start(), '"').ok_or(SYNTAX)?;
    // Further fields are ignored, but text that touches the quote is the rest of a password.
    if !rest.starts_with(char::is_whitespace) && !is_blank_or_comment(rest) {
        return Err(SYNTAX.into());
    }
    if !is_valid_name(&user) {
        return Err(format!("user: expected {}", NAME.expected()));
    }
    let secret = Secret::from_stored(&password).ok_or_else(|| {
        format!("password: expected at most {PASSWORD_BYTES_MAX} bytes, and a SCRAM secret to be whole")
    })?;
    Ok((user, secret))
}
