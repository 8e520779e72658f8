//! What no error, warning or log line may show.

/// Every secret that a target makes up holds this text.
pub(crate) const CANARY: &str = "hunter2canary";

#[track_caller]
pub(crate) fn assert_printable(message: &str) {
    assert!(!message.contains(char::is_control), "not one line: {message:?}");
    assert!(!message.contains(CANARY), "a secret is quoted: {message:?}");
}

/// An input that spells the canary could have it quoted as a name.
pub(crate) fn spells_canary(input: &[u8]) -> bool {
    let letters: Vec<_> = input.iter().filter(|&&byte| byte != 0).map(u8::to_ascii_lowercase).collect();
    letters.windows(CANARY.len()).any(|window| window == CANARY.as_bytes())
}

/// The input as a password on one line, which shows the canary if either end of it is quoted.
pub(crate) fn password_from(input: &[u8]) -> String {
    format!("{CANARY}{}{CANARY}", String::from_utf8_lossy(input).replace(['\0', '\r', '\n'], ""))
}

/// RFC 7677's example.
pub(crate) const SCRAM_EXAMPLE: &str = "SCRAM-SHA-256$4096:W22ZaJ0SNY7soEsUEjb6gQ==$\
    WG5d8oPm3OtcPnkdi4Uo7BkeZkBFzpcXkuLmtbsT4qY=:wfPLwcE6nTWhTAmQ7tl2KeoiWGPlZqQxSrmfPwDl2dU=";
