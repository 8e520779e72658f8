//! A configuration can be shown without its secrets.

use super::*;

#[test]
fn neither_the_list_of_settings_nor_a_dump_shows_a_secret() {
    let ldap = "ldapserver=directory ldapbasedn=dc=shop ldapbinddn=cn=reader ldapbindpasswd=hunter-bind";
    let ini = format!(
        "[pgbouncer]\nauth_type = hba\nauth_file = users\nauth_hba_file = hba\nauth_mock_secret = hunter-mock\n\
         auth_ldap_options = {ldap}\n\
         [databases]\none = user=a password=hunter-entry\ntwo = user=a password_command='echo hunter'\n"
    );
    let users =
        format!("\"a\" \"hunter-file\"\n\"b\" \"md5{}\"\n\"c\" \"{SCRAM_SECRET}\"\n", "c0ffee00".repeat(4));
    let hba = format!("host all all all ldap {ldap}\n");
    let loaded =
        load_files(&[("t.ini", ini.as_bytes()), ("users", users.as_bytes()), ("hba", hba.as_bytes())]);
    let Loaded { config, warnings } = loaded.unwrap();

    let rows: Vec<_> = config.settings().map(|row| (row.key, row.value)).collect();
    assert!(
        rows.iter().any(|(key, value)| *key == "auth_mock_secret" && value.as_deref() == Some("<secret>")),
        "{rows:?}"
    );
    let route = config.route("two", "a").unwrap();
    let source = config.password_source(&route, &route.addresses[0]).unwrap();
    let shown = format!("{rows:?} {config:?} {warnings:?} {source:?}");
    for secret in ["hunter", "c0ffee", "WG5d8oPm", "wfPLwcE6"] {
        let bytes = format!("{:?}", secret.as_bytes());
        assert!(
            !shown.contains(secret) && !shown.contains(bytes.trim_matches(['[', ']'])),
            "{secret}: {shown}"
        );
    }
}
