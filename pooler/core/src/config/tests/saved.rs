//! Files as people save them.

use super::{assert_refused, ini, load, load_files};

const MAIN: &str =
    "[pgbouncer]\nauth_type = hba\nauth_file = users\nauth_hba_file = hba\nauth_ident_file = ident\n";
const USERS: &str = "; staff\n\"alice\" \"wonder\"\n\n\"bob\" \"café\" ; new\n";
const HBA: &str =
    "# rules\nlocal all all peer map=staff\n\nhost shop,sales \\\nalice 10.0.0.0/8 md5 # apps\n";
const IDENT: &str = "# maps\nstaff root alice\n";

fn forms(text: &str) -> [Vec<u8>; 7] {
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.into(),
        text.replace('\n', "\r").into(),
        text.replace(' ', "\t").into(),
        text.replace('\n', " \t\n\t").replace("\\ \t", "\\").into(),
        text.trim_end().into(),
        format!("{text}\n\n").into(),
    ]
}

#[test]
fn the_files_of_users_and_rules_read_like_clean_ones() {
    let clean = [("t.ini", MAIN), ("users", USERS), ("hba", HBA), ("ident", IDENT)];
    let files = clean.map(|(name, text)| (name, text.as_bytes()));
    let expected = Ok(load_files(&files).unwrap());
    for (index, (name, text)) in clean.into_iter().enumerate() {
        for bytes in &forms(text) {
            let mut files = files;
            files[index] = (name, bytes);
            assert_eq!(load_files(&files), expected, "{name}: {:?}", String::from_utf8_lossy(bytes));
        }
    }
}

#[test]
fn quotes_around_all_the_pairs_of_an_entry_are_dropped() {
    let plain = ini("[databases]\na = host=h dbname='a b'");
    assert_eq!(ini("[databases]\na = \"host=h dbname='a b'\" ; why"), plain);
    assert_eq!(ini("[databases]\na = 'host=h dbname=''a b'''"), plain);
}

#[test]
fn characters_that_only_look_right_are_named() {
    assert_eq!(ini("listen_port\u{a0}=\u{a0}7\u{a0}").listen_port, 7);
    assert_refused(load("t.toml", "\nuser =\u{a0}\"a\""), "no-break space");
    assert_refused(load("t.toml", "[users.a]\npassword = “hunter2”"), "typographic quotes");
    let with = |users: &str, hba: &str| {
        let files = [("t.ini", MAIN), ("users", users), ("hba", hba), ("ident", IDENT)];
        load_files(&files.map(|(name, text)| (name, text.as_bytes())))
    };
    assert_refused(with("“alice” “hunter2”", HBA), "typographic quotes");
    assert_refused(with(USERS, "host all alice\u{a0} all reject"), "hba:1: a no-break space");
    assert!(with(USERS, "host all \"a\u{a0}b\" all reject # a\u{a0}b").is_ok());
}
