//! The input is a dialect, the size of a piece, and an SQL text.

use pgshoal_core::Reading;

const ENCODINGS: [&str; 6] = ["UTF8", "LATIN1", "SJIS", "SHIFT_JIS_2004", "BIG5", "JOHAB"];
/// It holds every telltale, so that nothing behind it gets the quick look.
const COMMENT: &[u8] = b"/* set_config ; /* temp */ ' */";

pub fn run(input: &[u8]) {
    let [dialect, piece, text @ ..] = input else { return };
    let encoding = ENCODINGS[usize::from(dialect >> 1) % ENCODINGS.len()];
    let dialect = (encoding, dialect & 1 == 0);
    let sql = text.split(|&byte| byte == 0).next().unwrap_or_default();

    let streamed = Reading::of_pieces([sql], dialect);
    let pieces = text.chunks(1 + usize::from(*piece % 16));
    assert_eq!(Reading::of_pieces(pieces, dialect), streamed, "a split changes the result");
    assert!(Reading::of_text(sql, dialect).has_hints_of(&streamed), "the quick look hides a hint");
    let commented = Reading::of_text(&[COMMENT, sql].concat(), dialect);
    assert_eq!(commented, streamed, "a comment changes the result");
}

pub fn seeds() -> Vec<Vec<u8>> {
    let texts: [&[u8]; 14] = [
        b"SET SESSION app.\"Tenant\" TO 'a''b'; RESET ALL; SET ROLE r; SET LOCAL a = DEFAULT",
        b"SET LOCAL a = 1",
        b"SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY, ISOLATION LEVEL SERIALIZABLE",
        b"SET SESSION AUTHORIZATION DEFAULT; SET U&\"a\" = 1; SET TIME ZONE LOCAL; SET NAMES",
        b"SELECT set_config('a.b'::text, f(x[1], E'\\''), false), set_config($12, set_config(a, b, 't'), true)",
        b"SELECT pg_try_advisory_lock(1), pg_advisory_unlock_all() -- ;\n",
        b"CREATE GLOBAL TEMPORARY TABLE pg_temp.t () ON COMMIT DROP; SELECT 1 INTO TEMP t",
        b"DECLARE c CURSOR WITH HOLD FOR SELECT $a$ ; $b$ $a$ /* /* ; */ */;",
        b"PREPARE p (int) AS SELECT $1; DEALLOCATE PREPARE p; DEALLOCATE ALL; DISCARD ALL; LOAD 'x'",
        b"LISTEN \"A\"\"b\"; UNLISTEN c; UNLISTEN *",
        b"UPDATE pg_catalog.pg_settings SET setting = 'a'\n'b'",
        b"CREATE FUNCTION f() BEGIN ATOMIC SELECT set_config(a, b, false); END; SELECT B'\\'",
        b"SELECT E'\x95\\', E'\x81\x5f''; LISTEN \xe0A\xe0;",
        b"SELECT 1\0; LISTEN a",
    ];
    let dialects = 0..2 * ENCODINGS.len() as u8;
    dialects.flat_map(|dialect| texts.map(|text| [&[dialect, dialect], text].concat())).collect()
}
