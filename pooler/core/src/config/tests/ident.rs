use super::assert_refused;
use crate::config::{ConfigError, Idents, parse_idents};

fn parse(text: &str) -> Result<Idents, ConfigError> {
    parse_idents("ident", &mut |_| Ok(text.into()))
}

#[test]
fn a_map_allows_its_own_pairs_only() {
    let idents = parse("a root alice\nb root bob\na root carol # too\na admin all\na all \"all\"").unwrap();
    let allowed =
        |system_user| ["alice", "bob", "carol", "all"].map(|user| idents.allows("a", system_user, user));
    assert_eq!(allowed("root"), [true, false, true, false]);
    assert_eq!(allowed("admin"), [true; 4]);
    assert_eq!(allowed("all"), [false, false, false, true]);
    assert_eq!(allowed("alice"), [false; 4]);
    assert!(!idents.allows("c", "root", "alice"));
}

#[test]
fn the_first_group_names_the_user() {
    for (line, system_user, user) in [
        (r"/^(.*)@example\.com$ \1", "é@x@example.com", "é@x"),
        (r"/^(.*)@example\.(com|org)$ app_\1_\1", "a@example.org", r"app_a_\1"),
        (r"/^(al|alice)$ \1", "alice", "alice"),
        (r#""/^CN=([^,]+),O=Shop Ltd$" \1"#, "CN=bob,O=Shop Ltd", "bob"),
        (r"/(?i)^svc-(\w+) \1", "SVC-Mail.example", "Mail"),
        // What was substituted is never a keyword.
        (r"/^(.*)$ \1", "all", "all"),
        (r"/^root$ /^db\d{2}$", "root", "db07"),
        (r"root \1", "root", r"\1"),
    ] {
        let idents = parse(&format!("m {line}")).unwrap();
        assert!(idents.allows("m", system_user, user), "{line}");
        assert!(!idents.allows("m", system_user, "other") && !idents.allows("m", "stranger", user), "{line}");
    }
}

#[test]
fn a_line_end_in_a_name_does_not_satisfy_an_anchor() {
    let idents = parse("m /^root$ all").unwrap();
    assert!(!idents.allows("m", "root\n", "alice") && !idents.allows("m", "x\nroot", "alice"));
}

#[test]
fn nested_repeats_do_not_backtrack() {
    assert!(!parse("m /^(a+)+$ all").unwrap().allows("m", &format!("{}b", "a".repeat(10_000)), "alice"));
}

#[test]
fn a_line_that_cannot_be_honoured_is_named_with_its_cause() {
    for (line, expected) in [
        ("m root", "the line ends before the database user"),
        ("m root alice,bob", "expected one database user, not a list"),
        ("m root alice bob", "nothing after them"),
        ("m root +admins", "+group is not supported"),
        (r"m /^root$ \1", r"\1 needs a group"),
        (r"m /^(a|ab)(b?)$ \1", "PostgreSQL might choose another text"),
        (r"m /^(.*?)@ \1", "PostgreSQL might choose another text"),
        (r"m /^(a)?b$ \1", "PostgreSQL might choose another text"),
        (r"m /\broot all", "of the escapes, only"),
        (r"m /(a)\1 all", "of the escapes, only"),
        ("m /^(?!root) all", "of the (? forms, only"),
        ("m /***=root all", "a quantifier has nothing to repeat"),
        ("m /[[:<:]]root all", "this [:class:] is not supported"),
        ("m /[z-a] all", "a range in brackets is not valid"),
        ("m /a{256} all", "expected {m}"),
        ("m /((a{255}){255}){255} all", "regular expression: "),
    ] {
        let result = parse(&format!("m root alice\n{line}"));
        assert_refused(result.clone(), "ident:2: ");
        assert_refused(result, expected);
    }
}
