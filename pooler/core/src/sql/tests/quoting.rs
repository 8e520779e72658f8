use super::*;

/// Requires that every quote and comment in `expression` ends inside it, and hides what it holds.
#[track_caller]
fn assert_closed(expression: &[u8], dialect: Dialect) {
    let sql = [b"SELECT ", expression, b"; RESET z"].concat();
    assert_eq!(steps_in(&sql, dialect), [(0, reset("z"))], "{}", sql.escape_ascii());
}

#[test]
fn quotes_and_comments_end_where_the_server_ends_them() {
    for expression in [
        r"'; RESET a; ''; RESET b; \'",
        r"E'\'; RESET a; \\'",
        r"date'\'",
        r"U&'\0061; RESET a;'",
        "E'a'\n'\\'; RESET a;'",
        "E'a' -- it's\n -- more\n '\\'; RESET a;'",
        "E'a',\n'\\'",
        "E'a' '\\'",
        "E'a' /* */\n'\\'",
        r#"1 "; RESET a; ""; RESET b; \""#,
        "1 -- '; RESET a;\r",
        "1 +--'\n 1 - -1 / 1",
        "1 /*/ ; RESET a; /* ' */ ; RESET b; **/",
        "1 /* /*/ */; RESET a; */* 2",
        "$$; RESET a; $a$ ' $$",
        "$a$ $A$; RESET a; $$ $ab$; RESET b; $b$a$",
        "$é1$; RESET a; $é1$",
        "$1, a$b$, a$$",
    ] {
        assert_closed(expression.as_bytes(), Dialect::default());
    }
}

#[test]
fn long_tags_that_differ_only_at_the_end_are_told_apart() {
    let tag = "t".repeat(300);
    assert_closed(format!("${tag}a$ ${tag}b$; RESET a; ${tag}a$").as_bytes(), Dialect::default());
}

#[test]
fn without_standard_strings_a_backslash_escapes_except_in_bit_strings() {
    for expression in [r"'\'; RESET a;'", r"N'\'; RESET a;'", r"B'\'", r"x'\'", r"$$\$$", r#"1 "\""#] {
        assert_closed(expression.as_bytes(), Dialect::new(b"UTF8", b"off"));
    }
}

#[test]
fn the_second_byte_of_a_character_is_not_ascii() {
    for encoding in ["SJIS", "SHIFT_JIS_2004", "BIG5", "GBK", "UHC", "GB18030", "JOHAB"] {
        let dialect = Dialect::new(encoding.as_bytes(), b"on");
        assert_closed(b"E'\xe0\\'", dialect);
        assert_closed(b"E'\\\xe0\\'", dialect);
        assert_closed(b"E'\xe0\xe0\\'; RESET a;'", dialect);
        assert_closed(b"$\xe0|$; RESET a; $\xe0|$, a\xe0|$$", dialect);
        assert_eq!(steps_in(b"DEALLOCATE A\xe0AA", dialect), [(0, deallocate(b"a\xe0Aa"))]);
        let long = [&b"DEALLOCATE "[..], &b"\xe0A".repeat(40)].concat();
        assert_eq!(steps_in(&long, dialect), [(0, deallocate(b"\xe0A".repeat(31)))]);
    }
    assert_closed(b"E'\x81\x30\x81\x30\\'; RESET a;'", Dialect::new(b"GB18030", b"on"));
}

#[test]
fn a_character_of_one_byte_hides_nothing() {
    for encoding in ["SJIS", "SHIFT_JIS_2004", "LATIN1"] {
        assert_closed(b"E'\xb1\\'; RESET a; \xb1'", Dialect::new(encoding.as_bytes(), b"on"));
    }
}

#[test]
fn shift_jis_2004_has_a_backslash_of_two_bytes() {
    assert_closed(b"E'\x81\x5f'; RESET a; \\\x81\x5f'", Dialect::new(b"SHIFT_JIS_2004", b"on"));
    assert_closed(b"E'\x81\x5f'", Dialect::new(b"SJIS", b"on"));
}
