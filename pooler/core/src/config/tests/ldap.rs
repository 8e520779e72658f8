use crate::config::{LdapMode, LdapOptions, LdapScope, LdapSecurity, Secret};

fn search(base_dn: &str, filter: &str, scope: LdapScope) -> LdapMode {
    LdapMode::SearchBind { base_dn: base_dn.into(), bind: None, filter: filter.into(), scope }
}

#[test]
fn servers_get_their_ports_and_security() {
    for (text, servers, security) in [
        (r#"ldapserver="a b:1 ::1 [::2]:2""#, "a/389 b/1 ::1/389 ::2/2", LdapSecurity::None),
        (r#"ldapserver="a b:1" ldapport=7 ldaptls=1"#, "a/7 b/1", LdapSecurity::StartTls),
        ("ldapserver=a ldapscheme=ldaps", "a/636", LdapSecurity::Ldaps),
        ("ldapurl=ldaps://[::1]", "::1/636", LdapSecurity::Ldaps),
        ("ldapurl=ldap://a:7/ ldapport=8", "a/8", LdapSecurity::None),
    ] {
        let options = LdapOptions::parse(&format!("{text} ldapsuffix=@example")).unwrap();
        let found: Vec<_> = options.servers.iter().map(|(host, port)| format!("{host}/{port}")).collect();
        assert_eq!((found.join(" ").as_str(), options.security), (servers, security), "{text}");
        assert_eq!(options.mode, LdapMode::SimpleBind { prefix: String::new(), suffix: "@example".into() });
    }
}

#[test]
fn searches_have_the_defaults_of_postgres() {
    for (text, expected) in [
        (r#"ldapserver=a ldapbasedn="dc=a, dc=b""#, search("dc=a, dc=b", "(uid=$username)", LdapScope::Sub)),
        (
            "ldapserver=a ldapbasedn=o=x ldapsearchattribute=cn",
            search("o=x", "(cn=$username)", LdapScope::Sub),
        ),
        ("ldapurl=ldap://a/o=x", search("o=x", "(uid=$username)", LdapScope::Base)),
        (r#"ldapurl="ldap://a/o=x%20y?cn,sn?one""#, search("o=x y", "(cn=$username)", LdapScope::One)),
        ("ldapurl=ldap://a/o=x??sub?(mail=$username%3f)", search("o=x", "(mail=$username?)", LdapScope::Sub)),
    ] {
        assert_eq!(LdapOptions::parse(text).unwrap().mode, expected, "{text}");
    }
}

#[test]
fn the_bind_password_is_kept_and_never_printed() {
    let options =
        LdapOptions::parse(r#"ldapurl=ldap://a/o=x ldapbinddn=cn=r ldapbindpasswd="hunter ""2"", #""#);
    assert!(!format!("{options:?}").contains("hunter"));
    let LdapMode::SearchBind { bind, .. } = options.unwrap().mode else { panic!("not a search") };
    assert_eq!(bind, Some(("cn=r".into(), Secret::Plain("hunter \"2\", #".into()))));
}

#[test]
fn options_that_cannot_work_are_refused() {
    for (text, expected) in [
        ("", "expected ldapserver"),
        ("ldapurl=ldap:///o=x", "expected ldapserver"),
        ("ldapserver=a", "expected ldapbasedn, ldapprefix or ldapsuffix"),
        ("ldapserver=ldap://a ldapprefix=x", "ldapserver: expected"),
        ("ldapserver=a ldapprefix=x ldapbasedn=y", "cannot be mixed"),
        ("ldapurl=ldap://a/o=x?cn ldapsearchfilter=(a=b)", "ldapsearchfilter, not both"),
        ("ldapurl=ldaps://a/o=x ldaptls=1", "ldaptls=1, not both"),
        ("ldapurl=ldap://a/o=x ldapbindpasswd=hunter2", "ldapbindpasswd needs ldapbinddn"),
        ("ldapurl=ldap://me:hunter2@a/o=x", "ldapurl: expected ldap[s]://"),
        ("ldapurl=ldap://a/o=x????!x-bindpw=hunter2", "ldapurl: expected ldap[s]://"),
        ("ldapurl=ldapi://a", "ldapurl: expected ldap[s]://"),
        ("ldapurl=ldap://a/o=x??deep", "ldapurl: expected the scope"),
        ("ldaptls=on", "ldaptls: expected 0 or 1"),
        ("ldapport=0", "ldapport: expected a port"),
        ("ldapscheme=http", "ldapscheme: expected ldap or ldaps"),
        ("ldapserver=a map=x", "option 2 is not known"),
    ] {
        let message = LdapOptions::parse(text).unwrap_err();
        assert!(message.contains(expected) && !message.contains("hunter"), "{text}: {message}");
    }
}
