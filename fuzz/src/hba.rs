//! The input is an HBA file, an ident file and a file that both may include, with a form feed between them.
//! Then it is one password on an HBA line.

use std::io;
use std::net::IpAddr;

use pgshoal_core::config::{Attempt, ConfigError, Hba, Idents, LdapMode, LdapOptions, Method, Replication};
use pgshoal_core::config::{Secret, parse_hba, parse_idents};

use crate::secrets::{CANARY, assert_printable, password_from, spells_canary};

const SEPARATOR: u8 = 0x0c;

pub fn run(input: &[u8]) {
    if spells_canary(input) {
        return;
    }
    let parsed = parse(input);
    if let Ok((hba, idents)) = &parsed {
        check_decisions(hba, idents, &String::from_utf8_lossy(&input[input.len().saturating_sub(8)..]));
    }
    if let Ok(text) = str::from_utf8(input) {
        let windows = text.replace("\r\n", "\n").replace(['\r', '\n'], "\r\n");
        assert_eq!(parse(windows.as_bytes()), parsed, "the line ends change the result");
        if let Err(message) = LdapOptions::parse(text) {
            assert_printable(&message);
        }
    }
    check_password(&password_from(input).replace(char::from(SEPARATOR), ""));
}

fn parse(input: &[u8]) -> Result<(Hba, Idents), ConfigError> {
    let files: Vec<_> = input.splitn(3, |&byte| byte == SEPARATOR).collect();
    let mut read = |path: &str| match ["hba", "ident", "more"].iter().position(|&name| name == path) {
        Some(index) => Ok(files.get(index).map_or(Vec::new(), |bytes| bytes.to_vec())),
        None => Err(io::ErrorKind::NotFound.into()),
    };
    parse_idents("ident", &mut read)
        .and_then(|idents| Ok((parse_hba("hba", &mut read, &idents)?, idents)))
        .inspect_err(|error| assert_printable(&error.to_string()))
}

/// Whatever the file says, no client is given a method that its connection cannot serve.
fn check_decisions(hba: &Hba, idents: &Idents, name: &str) {
    let v4: IpAddr = [10, 0, 0, 1].into();
    let mapped: IpAddr = [0, 0, 0, 0, 0, 0xffff, 0x0a00, 1].into();
    for (address, is_tls) in
        [(None, false), (Some(v4), false), (Some(v4), true), (Some([1; 16].into()), true)]
    {
        let attempt = Attempt { address, is_tls, database: "a", user: name, replication: None };
        let physical = Attempt { replication: Some(Replication::Physical), ..attempt };
        assert_eq!(hba.find(&physical), hba.find(&Attempt { database: "replication", ..physical }));
        let rule = hba.find(&attempt);
        assert_eq!(rule, hba.find(&Attempt { replication: Some(Replication::Logical), ..attempt }));
        if address == Some(v4) {
            assert_eq!(rule, hba.find(&Attempt { address: Some(mapped), ..attempt }));
        }
        let Some(rule) = rule else { continue };
        assert!(rule.method != Method::Peer || address.is_none());
        assert!(rule.method != Method::Cert || rule.client_cert.is_some());
        assert!(rule.client_cert.is_none() || address.is_some());
        if let Some(map) = &rule.map {
            std::hint::black_box(idents.allows(map, name, "a"));
        }
    }
}

fn check_password(password: &str) {
    let line = |value: &str| {
        parse(
            format!("local all all ldap ldapurl=ldap://h/o=x ldapbinddn=r ldapbindpasswd={value}").as_bytes(),
        )
    };
    // Without its quotes it may be an error, which must not show it.
    drop(line(password));
    let (hba, _) =
        line(&format!("\"{}\"", password.replace('"', "\"\""))).expect("any password can be quoted");
    assert!(!format!("{hba:?}").contains(CANARY));
    let Some(Method::Ldap(options)) = hba.rules().next().map(|rule| &rule.method) else { panic!("{hba:?}") };
    let LdapMode::SearchBind { bind, .. } = &options.mode else { panic!("{options:?}") };
    assert_eq!(bind, &Some(("r".into(), Secret::Plain(password.into()))));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let files = [
        "local sameuser,replication \"a \"\"b\"\"\", all trust # c\nhost all all 10.0.0.0/8 \\\n md5",
        "\u{feff}hostnossl all /^a.* 10.0.0.0 255.0.0.0 reject\r\nhostnogssenc a all ::/0 passthrough",
        "host @more all all scram-sha-256\ninclude_if_exists none\x0c\x0ca, b\n\"all\"",
        "include more\x0c\x0chostgssenc all all ::1 ffff:: password\nlocal all all pam pamservice=s",
        "hostssl all all all cert map=m clientname=DN clientcert=verify-full\x0cm /^CN=(\\w+)$ x\\1\n#CN=alice",
        "local all all peer map=m\x0cm root all\nm \"/(?i)^[^]a-c[:digit:]]{1,3}?(?:a|\\.)+$\" /^a|b*",
        "local all all ldap ldapurl=\"ldaps://[::1]:7/o=x%20y?uid,cn?sub\" ldapbinddn=r ldapbindpasswd=p",
        "local all all ldap ldapserver=\"a b:1\" ldapport=2 ldaptls=1 ldapscheme=ldap ldapprefix=a ldapsuffix=b",
        "ldapserver=a ldapbasedn=b ldapsearchfilter=(c=$username) ldapsearchattribute=d",
    ];
    files.map(Vec::from).into()
}
