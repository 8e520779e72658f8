use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use crate::sql::has_literals;

/// Stands for a character of several bytes, whose last is a backslash wherever the encoding allows it.
const WIDE: &str = "é";
const ENCODINGS: &[(&str, &[u8])] = &[("UTF8", WIDE.as_bytes()), ("SJIS", b"\x95\\"), ("BIG5", b"\xb3\\")];
const DECOYS: &[&str] = &[
    "; RESET decoy;",
    "; LISTEN decoy;",
    " pg_advisory_lock(",
    ", true)",
    ";",
    "'",
    "\"",
    "\\",
    "--",
    "/*",
    "*/",
    "$$",
    "$t$",
    "$",
    "\n",
    " ",
    "E",
    WIDE,
];
const WORDS: &[&str] = &[
    "SET ",
    "RESET ",
    "DEALLOCATE ",
    "DISCARD ",
    "SELECT ",
    "ALL",
    "LOCAL ",
    "NAMES",
    "a",
    ".",
    "=",
    " TO ",
    "DEFAULT",
    "\x0b",
    "1",
    "-",
    "*",
    "/",
];

/// Those that hints are made of, in pairs where they count only so.
#[rustfmt::skip]
const HINT_WORDS: &[&str] = &[
    "SET", "LOCAL", "TO", "=", "SELECT", "CREATE", "UPDATE", "INSERT", "INTO", "TEMP", "Temporary", "pg_temp.",
    "\"pg_temp\".", "pg_settings", "set_config(", "\"set_config\"(", "SET_CONFIG('a',b,", "pg_advisory_lock(",
    "PG_TRY_ADVISORY_LOCK_SHARED(", "pg_advisory_unlock_all(", "DECLARE", "WITH HOLD", "FOR", "PREPARE", "LOAD",
    "DO", "LISTEN", "UNLISTEN", "BEGIN ATOMIC", "END", "COMMIT DROP", "'a'", "$1", "a", "*", "(", ")", ",", ";", "false)",
];

fn encoded(sql: &str, encoding: (&str, &[u8]), is_standard: bool) -> (Vec<u8>, Dialect) {
    let bytes = sql.split(WIDE).map(str::as_bytes).collect::<Vec<_>>().join(encoding.1);
    (bytes, Dialect::new(encoding.0.as_bytes(), if is_standard { b"on" } else { b"off" }))
}

fn decoys() -> impl Strategy<Value = String> {
    vec(select(DECOYS), 0..6).prop_map(|decoys| decoys.concat())
}

fn gap() -> impl Strategy<Value = String> {
    (0..4, decoys()).prop_map(|(kind, text)| {
        let inert = text.replace('*', " * ").replace('/', " / ");
        match kind {
            0 => format!("--{}\n", text.replace('\n', "")),
            1 => format!("/*{inert}*/"),
            2 => format!("/*{inert}/*{inert}*/{inert}*/"),
            _ => " ".to_owned(),
        }
    })
}

fn quoted(kind: u8, text: &str, is_standard: bool) -> String {
    let escaped = text.replace('\\', "\\\\").replace('\'', "\\'");
    match kind {
        0 if is_standard => format!("'{}'", text.replace('\'', "''")),
        0 => format!("'{escaped}'"),
        1 => format!("E'{escaped}'"),
        2 => format!("e'{escaped}' -- '\n'{escaped}'"),
        3 => format!("$1 \"a{}\"", text.replace('"', "\"\"")),
        4 => format!("$${}$$", text.replace('$', "$ ")),
        _ => format!("$t{WIDE}${text}$t{WIDE}$"),
    }
}

/// Its words, whether its tag is counted, and its effect. A `?` stands for something quoted.
fn statement() -> impl Strategy<Value = (&'static str, bool, Option<Effect>)> {
    select(vec![
        ("SELECT ? , a$b$ , ?", false, None),
        ("SET CONSTRAINTS ALL DEFERRED", false, None),
        ("", false, None),
        ("SET LOCAL a = ?", true, None),
        ("SET a . b TO ?", true, Some(set("a.b"))),
        ("SET LOCAL a = DEFAULT", true, Some(local_reset("a"))),
        ("RESET TIME ZONE", true, Some(reset("timezone"))),
        ("DEALLOCATE PREPARE \"A;\"", true, Some(deallocate("A;"))),
        ("DISCARD ALL", true, Some(Effect::DiscardAll)),
    ])
}

/// Its words and its hint. A `?` stands for something quoted.
fn hinting_statement() -> impl Strategy<Value = (&'static str, Option<Hint>)> {
    select(vec![
        ("SELECT ? , temp", None),
        ("SELECT set_config ( ? , ? , true )", None),
        ("SET LOCAL a = ?", None),
        ("SET a . b TO ?", Some(setting("a.b"))),
        ("SELECT ? , set_config ( 'A.c' , ? , false )", Some(setting("a.c"))),
        ("SELECT set_config ( $2 :: text , ? , false )", Some(Hint::BoundSetting(2))),
        ("SELECT set_config ( a || ? , ? , false )", Some(sure(Pin::Setting))),
        ("SELECT ? , pg_advisory_lock ( 1 )", Some(sure(Pin::AdvisoryLock))),
        ("SELECT pg_advisory_unlock ( ? )", Some(Hint::Unlock)),
        ("SELECT ? INTO TEMP t", Some(sure(Pin::Temporary))),
        ("DECLARE c CURSOR WITH HOLD FOR SELECT ?", Some(sure(Pin::Cursor))),
        ("PREPARE p AS SELECT ?", Some(sure(Pin::Prepare))),
        ("LISTEN \"A;\"", Some(listen("A;"))),
        ("UNLISTEN *", Some(Hint::Unlisten(None))),
    ])
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2048,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn decoys_in_quotes_and_comments_change_nothing(
        statements in vec((statement(), gap(), 0..6_u8, decoys()), 1..5),
        encoding in select(ENCODINGS),
        is_standard: bool,
        sizes in vec(1..20_usize, 1..5),
    ) {
        let (mut texts, mut expected) = (Vec::new(), Vec::new());
        let (mut ordinal, mut is_behind_reset) = (0, false);
        for ((words, is_counted, effect), gap, kind, decoys) in statements {
            let words = words.replace(' ', &gap).replace('?', &quoted(kind, &decoys, is_standard));
            texts.push(format!("{gap}{words}{gap}"));
            is_behind_reset |= matches!(effect, Some(Effect::Reset { .. } | Effect::DiscardAll));
            let effect = effect.filter(|effect| is_behind_reset || !matches!(effect, Effect::Set(_)));
            expected.extend(effect.map(|effect| Step { ordinal, effect }));
            ordinal += u32::from(is_counted);
        }
        let (sql, dialect) = encoded(&texts.join(";"), encoding, is_standard);
        prop_assert_eq!(&scan(&sql, dialect), &expected, "{}", sql.escape_ascii());
        prop_assert_eq!(&in_pieces(&sql, dialect, &sizes), &expected, "{}", sql.escape_ascii());
    }

    #[test]
    fn decoys_neither_make_nor_hide_a_hint(
        statements in vec((hinting_statement(), gap(), 0..6_u8, decoys()), 1..4),
        encoding in select(ENCODINGS),
        is_standard: bool,
        sizes in vec(1..20_usize, 1..5),
    ) {
        let (mut texts, mut expected) = (Vec::new(), Vec::new());
        for ((words, hint), gap, kind, decoys) in statements {
            let words = words.replace(' ', &gap).replace('?', &quoted(kind, &decoys, is_standard));
            texts.push(format!("{gap}{words}{gap}"));
            let is_ordered = matches!(hint, Some(Hint::Listen(_) | Hint::Unlisten(_)));
            expected.extend(hint.filter(|hint| is_ordered || !expected.contains(hint)));
        }
        let (sql, dialect) = encoded(&texts.join(";"), encoding, is_standard);
        prop_assert_eq!(&hints_in(&sql, dialect), &expected, "{}", sql.escape_ascii());
        prop_assert_eq!(&only_hints(streamed(&sql, dialect, &sizes)), &expected, "{}", sql.escape_ascii());
    }

    #[test]
    fn the_quick_look_hides_no_hint(
        words in vec(prop_oneof![8 => select(HINT_WORDS), 1 => select(DECOYS)], 1..8),
        gap in prop_oneof![4 => Just(" ".to_owned()), 1 => Just(String::new()), 1 => gap()],
        encoding in select(ENCODINGS),
        sizes in vec(1..20_usize, 1..5),
    ) {
        for start in 0..words.len() {
            let (sql, dialect) = encoded(&words[start..].join(&gap), encoding, true);
            let full = only_hints(streamed(&sql, dialect, &sizes));
            prop_assert_eq!(hints_in(&sql, dialect), full, "{}", sql.escape_ascii());
        }
    }

    #[test]
    fn any_text_reads_the_same_in_any_split(
        words in vec(prop_oneof![3 => select(WORDS), 1 => select(DECOYS)], 0..12),
        encoding in select(ENCODINGS),
        is_standard: bool,
        sizes in vec(1..20_usize, 1..5),
    ) {
        let (sql, dialect) = encoded(&words.concat(), encoding, is_standard);
        prop_assert_eq!(scan(&sql, dialect), in_pieces(&sql, dialect, &sizes), "{}", sql.escape_ascii());
        prop_assert!(!has_literals(&sql, dialect) || words.contains(&"SELECT "));
    }
}
