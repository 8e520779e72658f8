use std::io;

use super::assert_refused;
use crate::config::{Attempt, ClientCert, ConfigError, Hba, Method, Network, Replication, Rule};
use crate::config::{parse_hba, parse_idents};

const ALICE: Attempt<'_> =
    Attempt { address: None, is_tls: false, database: "shop", user: "alice", replication: None };

/// Parses the first of `files`. There is one map, `staff`.
fn parse_files(files: &[(&str, &str)]) -> Result<Hba, ConfigError> {
    let idents = parse_idents("ident", &mut |_| Ok("staff root alice".into())).unwrap();
    let mut read = |path: &str| match files.iter().find(|(name, _)| *name == path) {
        Some((_, text)) => Ok(text.as_bytes().to_vec()),
        None if path == "forbidden" => Err(io::ErrorKind::PermissionDenied.into()),
        None => Err(io::ErrorKind::NotFound.into()),
    };
    parse_hba(files[0].0, &mut read, &idents)
}

fn parse(text: &str) -> Result<Hba, ConfigError> {
    parse_files(&[("hba", text)])
}

fn rule(line: &str) -> Rule {
    parse(line).unwrap().rules().next().unwrap().clone()
}

fn matches(line: &str, attempt: &Attempt<'_>) -> bool {
    parse(line).unwrap().find(attempt).is_some()
}

fn from(address: &str) -> Attempt<'static> {
    Attempt { address: Some(address.parse().unwrap()), ..ALICE }
}

#[test]
fn the_first_matching_line_decides() {
    let hba = parse("# note\nlocal all bob trust\nlocal shop \\\n all reject\nlocal all all md5").unwrap();
    let decide = |attempt| hba.find(&attempt).map(|rule| (rule.method.clone(), rule.at.as_str()));
    assert_eq!(decide(Attempt { user: "bob", ..ALICE }), Some((Method::Trust, "hba:2")));
    assert_eq!(decide(ALICE), Some((Method::Reject, "hba:3")));
    assert_eq!(decide(Attempt { database: "other", ..ALICE }), Some((Method::Md5, "hba:5")));
    assert_eq!(decide(from("10.0.0.1")), None);
}

#[test]
fn connection_types_tell_sockets_and_tls_apart() {
    let attempts = [ALICE, from("10.0.0.1"), Attempt { is_tls: true, ..from("::1") }];
    for (start, expected) in [
        ("local all all", [true, false, false]),
        ("host all all all", [false, true, true]),
        ("hostssl all all all", [false, false, true]),
        ("hostnossl all all all", [false, true, false]),
        ("hostgssenc all all all", [false, false, false]),
        ("hostnogssenc all all all", [false, true, true]),
    ] {
        assert_eq!(
            attempts.each_ref().map(|one| matches(&format!("{start} trust"), one)),
            expected,
            "{start}"
        );
    }
}

#[test]
fn a_quoted_keyword_is_a_name() {
    for keyword in ["all", "sameuser", "samerole", "replication", "@file", "+group"] {
        let line = format!("local \"{keyword}\" \"{keyword}\" trust");
        assert!(matches(&line, &Attempt { database: keyword, user: keyword, ..ALICE }), "{keyword}");
        assert!(!matches(&line, &Attempt { database: "alice", ..ALICE }), "{keyword}");
    }
    assert!(matches(r#"local x, "a ""b"",#"c all trust"#, &Attempt { database: "a \"b\",#c", ..ALICE }));
}

#[test]
fn only_physical_replication_matches_the_keyword_and_nothing_else() {
    let kinds = [None, Some(Replication::Logical), Some(Replication::Physical)];
    let attempts = kinds.map(|replication| Attempt { database: "alice", replication, ..ALICE });
    for databases in ["all", "alice", "sameuser", "/^a", "replication"] {
        let line = format!("local {databases} all trust");
        let is_keyword = databases == "replication";
        assert_eq!(
            attempts.each_ref().map(|one| matches(&line, one)),
            [!is_keyword, !is_keyword, is_keyword]
        );
    }
    assert!(!matches("local replication all trust", &Attempt { database: "replication", ..ALICE }));
}

#[test]
fn addresses_match_by_family_and_mask() {
    for (range, inside, outside) in [
        ("10.1.2.3/8", "10.255.0.1", "11.1.2.3"),
        ("10.0.0.0/31", "::ffff:10.0.0.1", "10.0.0.2"),
        ("0.0.0.0/0", "255.1.1.1", "::1"),
        ("::/0", "2001:db8::1", "::ffff:10.0.0.1"),
        ("::1/128", "::1", "::"),
        ("10.0.0.7 255.0.0.255", "10.9.9.7", "10.0.0.8"),
        ("fe80:: ffc0::", "febf::1", "fec0::1"),
    ] {
        let line = format!("host all all {range} trust");
        assert!(matches(&line, &from(inside)) && !matches(&line, &from(outside)), "{range}");
    }
}

#[test]
fn networks_print_as_they_are_read() {
    for (text, printed) in [
        ("10.0.0.0/8", "10.0.0.0/8"),
        ("10.0.0.1", "10.0.0.1/32"),
        ("::1", "::1/128"),
        ("::/0", "::/0"),
        ("::ffff:10.0.0.0/104", "10.0.0.0/8"),
    ] {
        assert_eq!(text.parse::<Network>().unwrap().to_string(), printed);
        assert_eq!(text.parse::<Network>(), printed.parse());
    }
    for text in ["", "/8", "10.0.0.0/", "10.0.0.0/33", "::/129", "10.0.0/24", "010.0.0.1", "lb.example"] {
        assert!(text.parse::<Network>().is_err(), "{text}");
    }
}

#[test]
fn options_reach_the_rule() {
    let cert = rule("hostssl all all all cert map=staff clientname=DN");
    assert_eq!((cert.map.as_deref(), cert.by_subject), (Some("staff"), true));
    assert_eq!(cert.client_cert, Some(ClientCert::VerifyFull));
    assert_eq!(rule("hostssl all all all md5 clientcert=verify-ca").client_cert, Some(ClientCert::VerifyCa));
    assert_eq!(rule("host all all all passthrough").client_cert, None);
    assert_eq!(rule("local all all ident map=staff").method, Method::Peer);
    assert_eq!(
        rule("local all all pam pamservice=\"a b\"").method,
        Method::Pam { service: Some("a b".into()) }
    );
    let ldap = rule("hostssl all all all ldap ldapserver=h clientcert=verify-full ldapprefix=cn=");
    assert!(matches!(ldap.method, Method::Ldap(_)) && ldap.client_cert == Some(ClientCert::VerifyFull));
}

#[test]
fn other_files_are_found_beside_the_one_that_names_them() {
    let hba = parse_files(&[
        ("etc/hba", "include_if_exists none\ninclude more/rules\nlocal @/empty all trust\nlocal all all md5"),
        ("etc/more/rules", "\nlocal all carol,@admins reject"),
        ("etc/more/admins", "bob dave, # and\n@others"),
        ("etc/more/others", "\"eve\""),
        ("/empty", "# nobody yet"),
    ]);
    let hba = hba.unwrap();
    for user in ["bob", "carol", "dave", "eve"] {
        assert_eq!(hba.find(&Attempt { user, ..ALICE }).unwrap().at, "etc/more/rules:2");
    }
    assert_eq!(hba.find(&ALICE).unwrap().at, "etc/hba:4");
}

#[test]
fn files_as_editors_save_them_read_like_clean_ones() {
    let clean = parse("local shop,a \\\nall trust\nhost all all ::1/128 md5\n");
    assert!(clean.is_ok());
    assert_eq!(parse("\u{feff}local\tshop,a\t\\\r\n\tall trust \r\n  host all all ::1/128 md5#x"), clean);
}

#[test]
fn a_line_that_cannot_be_honoured_is_named_with_its_cause() {
    let long_name = format!("local all {} reject", "n".repeat(64));
    for (line, expected) in [
        ("hots all all all trust", "expected a connection type"),
        ("host,local all all all trust", "expected one connection type, not a list"),
        ("local all all", "the line ends before the method"),
        ("local all \"all trust", "a quote is not closed"),
        ("local all +admins trust", "user: +group is not supported"),
        ("local samerole all trust", "database: samerole is not supported"),
        ("local all /( trust", "user: regular expression: "),
        (&long_name, "user: expected a name of at most 63 bytes"),
        ("host all all samehost trust", "address: samehost is not supported"),
        ("host all all samenet trust", "address: samenet is not supported"),
        ("host all all .example.com trust", "address: expected all or a range"),
        ("host all all \"all\" trust", "address: expected all or a range"),
        ("host all all 10.0.0.0/33 trust", "address: expected a number from 0 to 32"),
        ("host all all 10.0.0.1 trust", "address: expected /length, or a mask"),
        ("host all all 10.0.0.1 ffff:: trust", "address: expected /length, or a mask"),
        ("local all all 10.0.0.0/8 trust", "expected a method"),
        ("host all all all ident", "the method ident is not supported"),
        ("host all all all radius radiussecrets=hunter2", "the method radius is not supported"),
        ("host all all all peer", "the method peer is only for local lines"),
        ("local all all cert", "the method cert needs TLS"),
        ("hostnossl all all all passthrough", "the method passthrough needs TLS"),
        ("local all all md5 map=staff", "map: only for the methods cert and peer"),
        ("local all all peer map=stuff", "map: auth_ident_file has no map \"stuff\""),
        ("local all all peer mop=staff", "option 1 is not known; did you mean \"map\"?"),
        ("host all all all md5 clientcert=verify-ca", "clientcert: only for hostssl lines"),
        ("hostssl all all all md5 clientcert=1", "clientcert: expected verify-ca or verify-full"),
        ("hostssl all all all cert clientcert=verify-ca", "clientcert: expected verify-full"),
        ("hostssl all all all cert clientname=SAN", "clientname: expected CN or DN"),
        ("local all all md5 pamservice=x", "pamservice: only for the method pam"),
        ("local all all pam pam_use_hostname=1", "pam_use_hostname: expected 0"),
        ("local all all md5 ldapbindpasswd=hunter2", "ldapbindpasswd: only for the method ldap"),
        ("local all all ldapbindpasswd=hunter2", "expected a method"),
        ("local all all ldap ldapbindpasswd=a hunter2", "option 2: expected name=value"),
        ("local all all ldap ldapbindpasswd=a hunter=2", "option 2 is not known"),
        ("local all all ldap ldapbindpasswd=a,@hunter2", "@: cannot read"),
        ("local all @missing trust", "@: cannot read \"missing\""),
        ("include missing", "include: cannot read \"missing\""),
        ("include_if_exists forbidden", "include_if_exists: cannot read \"forbidden\""),
        ("include_dir conf.d", "include_dir is not supported"),
        ("include hba", "include: nested more than 10 deep"),
    ] {
        assert_refused(parse(&format!("local all all trust\n{line}")), &format!("hba:2: {expected}"));
    }
}

#[test]
fn a_file_without_rules_is_an_error() {
    assert_refused(parse("# soon\ninclude_if_exists none\n"), "hba: auth_hba_file: no rules");
}

#[test]
fn files_that_multiply_each_other_are_stopped() {
    let mut read = |path: &str| {
        let next = path.parse::<u8>().unwrap() + 1;
        Ok(format!("include {next}\n").repeat(if next < 10 { 5 } else { 0 }).into_bytes())
    };
    assert_refused(parse_hba("0", &mut read, &Default::default()), "include: more than 10000 files");
}
