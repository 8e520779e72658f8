//! The input is an `auth_file`, and then one password in such a file.

use pgshoal_core::config::{ConfigError, Secret, Users, parse_auth_file};

use crate::secrets::{CANARY, SCRAM_EXAMPLE, assert_printable, password_from, spells_canary};

pub fn run(input: &[u8]) {
    if spells_canary(input) {
        return;
    }
    let parsed = parse(input);
    for name in parsed.iter().flat_map(Users::keys) {
        assert!((1..=63).contains(&name.len()) && !name.contains('\0'), "PostgreSQL has no user {name:?}");
    }
    if let Ok(text) = str::from_utf8(input) {
        assert_eq!(parse(&utf16(text)), parsed, "the encoding changes the result");
        let windows = text.replace("\r\n", "\n").replace(['\r', '\n'], "\r\n");
        assert_eq!(parse(windows.as_bytes()), parsed, "the line ends change the result");
    }

    let password = password_from(input);
    let line = |password: &str| parse(format!("\"user\" \"{password}\"").as_bytes());
    if let Ok(users) = line(&password) {
        assert!(!format!("{:?}", users.values()).contains(CANARY));
    }
    drop(parse(format!("user:{password}").as_bytes()));
    if password.len() <= usize::from(u16::MAX) {
        let escaped = line(&password.replace('"', "\"\""));
        assert_eq!(escaped, Ok([("user".into(), Secret::Plain(password))].into()));
    }
}

fn parse(bytes: &[u8]) -> Result<Users, ConfigError> {
    parse_auth_file("users", bytes).inspect_err(|error| assert_printable(&error.to_string()))
}

fn utf16(text: &str) -> Vec<u8> {
    [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let files = [
        "\"alice\" \"wonder\"\n\"alice\" \"\"\n".to_owned(),
        "\u{feff}; comment\r\n# comment\r\n  \"a \"\"b\"\"\" \"é漢\" \"more\" ; comment\r\n".to_owned(),
        format!("\"md5\" \"md5{}\"\n", "0123456789abcdef".repeat(2)),
        format!("\"scram\" \"{SCRAM_EXAMPLE}\"\n"),
        format!("a\\:b:TEXTc\\\\d\nmd5:md5{}\nscram:{SCRAM_EXAMPLE}\nbare:word\n", "0".repeat(32)),
        format!("\"{}\" \"long\"", "n".repeat(63)),
    ];
    files.iter().flat_map(|file| [file.as_bytes().to_vec(), utf16(file)]).collect()
}
