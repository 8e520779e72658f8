use super::{SCRAM_SECRET, assert_refused};
use crate::config::{Secret, parse_auth_file};

fn secret(stored: &str) -> Secret {
    parse_auth_file("u.txt", format!("\"u\" \"{stored}\"").as_bytes()).unwrap()["u"].clone()
}

#[test]
fn comments_quotes_extra_fields_and_duplicates() {
    let text = "; one\n# two\n\n  \"a\" \"old\"\r\n\"b\"\"c\"\t\"p \"\"q\"\" ;\" \"\" more\n\"a\" \"new\"";
    let plain = |user: &str, password: &str| (user.to_owned(), Secret::Plain(password.into()));
    let expected = [plain("a", "new"), plain("b\"c", "p \"q\" ;")];
    assert_eq!(parse_auth_file("u.txt", text.as_bytes()), Ok(expected.into()));
}

#[test]
fn only_an_exact_md5_hash_is_one() {
    let digits = *b"0123456789abcdef0123456789abcdef";
    assert_eq!(secret("md50123456789abcdef0123456789abcdef"), Secret::Md5(digits));
    for plain in ["md5", "md50123456789ABCDEF0123456789ABCDEF", "md50123456789abcdef0123456789abcdef0"] {
        assert_eq!(secret(plain), Secret::Plain(plain.into()));
    }
}

#[test]
fn scram_secret_is_decoded() {
    let Secret::Scram(verifier) = secret(SCRAM_SECRET) else { panic!("not taken for SCRAM") };
    assert_eq!((verifier.iterations, verifier.salt.len()), (4096, 16));
    assert_eq!((verifier.salt[0], verifier.stored_key[0], verifier.server_key[0]), (0x5b, 0x58, 0xc1));
}

#[test]
fn bad_lines_are_named_but_not_quoted() {
    for (line, expected) in [
        ("alice hunter2".into(), "expected \"user\" \"password\""),
        ("\"hunter2\"".into(), "expected \"user\" \"password\""),
        ("\"alice\" \"hunter2".into(), "expected \"user\" \"password\""),
        ("\"alice\" \"a\"hunter2\"".into(), "expected \"user\" \"password\""),
        (format!("\"{}\" \"hunter2\"", "n".repeat(64)), "user: expected a name of 1 to 63 bytes"),
        (format!("\"alice\" \"{}\"", "hunter2".repeat(10_000)), "password: expected at most 65535"),
        (format!("\"alice\" \"{}\"", &SCRAM_SECRET[..SCRAM_SECRET.len() - 4]), "password: expected"),
        (format!("\"alice\" \"{}\"", SCRAM_SECRET.replace("4096", "0")), "password: expected"),
    ] {
        let result = parse_auth_file("u.txt", format!("\"ok\" \"ok\"\n{line}\n").as_bytes());
        assert_refused(result, &format!("u.txt:2: {expected}"));
    }
}

#[test]
fn pool_passwd_is_read_as_pgpool_reads_it() {
    let hash = "md50123456789abcdef0123456789abcdef";
    let plain = |password: &str| Secret::Plain(password.into());
    for (stored, expected) in [
        (r"TEXTa b\ ", plain("a b ")),
        (r#"TEXTa\:b\\c\d"e"#, plain(r#"a:b\cd"e"#)),
        ("no prefix", plain("no prefix")),
        ("md5short", plain("md5short")),
        ("TEXTAESTEXT", plain("AESTEXT")),
        (&format!("TEXT{hash}"), plain(hash)),
        (&format!("{hash} "), secret(hash)),
        (SCRAM_SECRET, secret(SCRAM_SECRET)),
    ] {
        let text = format!("\u{feff}# users\r\n\r\na\\:b:{stored}\r\na\\:b:TEXTlater");
        assert_eq!(parse_auth_file("p", text.as_bytes()), Ok([("a:b".into(), expected)].into()), "{stored}");
    }
}

#[test]
fn bad_pool_passwd_lines_are_named_but_not_quoted() {
    for (line, expected) in [
        ("alice:AEShunter2==", "password: AES entries are not read, since only Pgpool-II's key file"),
        ("alice:TEXThunter:2", r"password: expected \: for a colon"),
        ("alice:TEXThunter2 ", "password: ends in a blank"),
        (r"alice:TEXThunter2\\ ", "password: ends in a blank"),
        ("alice hunter2", "expected user:password"),
        ("\"alice\" \"hunter:2\"", "expected user:password"),
        (":TEXThunter2", "user: expected a name"),
        ("alice:SCRAM-SHA-256$4096:hunter2", "password: expected at most"),
    ] {
        assert_refused(
            parse_auth_file("p", format!("ok:ok\n{line}").as_bytes()),
            &format!("p:2: {expected}"),
        );
    }
}

#[test]
fn a_colon_does_not_make_pool_passwd_of_a_quoted_file() {
    let users = parse_auth_file("u", b"\"a:b\" \"AES:c\"").unwrap();
    assert_eq!(users, [("a:b".into(), Secret::Plain("AES:c".into()))].into());
    assert_refused(parse_auth_file("u", b"alice \"hunter:2\""), "u:1: expected \"user\" \"password\"");
    assert_refused(
        parse_auth_file("u", b"\"a\" \"b\"\nalice:hunter2"),
        "u:2: expected \"user\" \"password\"",
    );
}
