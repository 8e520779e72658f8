use super::*;
use crate::tls::x509::end_point_hash;

#[test]
fn a_host_is_matched_by_the_rules_of_libpq() {
    for (subject, names, accepted, refused) in [
        ("/CN=db.shop.test", "", &["DB.shop.test"][..], &["shop.test", "a.db.shop.test"][..]),
        ("/CN=*.shop.test", "", &["db.shop.test"], &["shop.test", "a.db.shop.test", ".shop.test"]),
        ("/CN=d*.shop.test", "DNS:*, DNS:d*.shop.test", &[], &["db", "db.shop.test"]),
        ("/CN=db", "DNS:one, DNS:*.two", &["one", "a.two"], &["db"]),
        ("/CN=db", "IP:10.0.0.1, IP:::1", &["db", "10.0.0.1", "::1"], &["10.0.0.2"]),
        ("/CN=10.0.0.1", "DNS:10.0.0.2, DNS:*.0.0.3", &["10.0.0.1", "10.0.0.2"], &["10.0.0.3"]),
        ("/CN=10.0.0.1", "IP:10.0.0.2", &["10.0.0.2"], &["10.0.0.1"]),
        ("/CN=one/CN=two", "", &["one"], &["two"]),
        ("/O=db", "email:db@db", &[], &["db"]),
    ] {
        let mut builder = Issued::builder(subject);
        if !names.is_empty() {
            builder = builder.extension(&format!("subjectAltName = {names}"));
        }
        let certificate = parsed(&builder.self_signed());
        accepted.iter().for_each(|host| certificate.check_host(host).unwrap());
        refused.iter().for_each(|host| assert_fault(certificate.check_host(host), "not for the host"));
    }
}

#[test]
fn a_name_cannot_pass_for_another() {
    let with_nul = altered(&Issued::builder("/CN=admin_x").self_signed(), b"admin_x", b"admin\0x");
    assert_fault(with_nul.names(), "NUL");
    assert_fault(with_nul.check_host("admin"), "CN=admin\\00x");

    let names = |subject| parsed(&Issued::builder(subject).self_signed()).names().unwrap();
    assert_eq!(names("/O=Shop/CN=zoë").common_name.as_deref(), Some("zoë"));
    for subject in ["/CN=admin/CN=alice", "/CN=admin+CN=alice", "/O=Shop"] {
        assert_eq!(names(subject).common_name, None);
    }
    assert_ne!(names("/CN=alice,O=Shop").subject, names("/O=Shop/CN=alice").subject);
}

#[test]
fn a_subject_is_written_as_postgresql_writes_it() {
    for subject in [
        "/C=DE/ST=Berlin/L=Mitte/O=Shop/OU=One/OU=Two/CN=alice/emailAddress=a@shop.test",
        "/DC=test/DC=shop/UID=7+CN=alice/serialNumber=1/GN=a/SN=b/title=c/street=d/postalCode=e",
        "/O=#Zoë, \"Sons\" <&>; a=b\\+c\\\\d /CN= two\nlines",
    ] {
        let issued = Issued::builder(subject).self_signed();
        let printed = issued.openssl("x509 -in cert.pem -noout -subject -nameopt RFC2253");
        assert_eq!(format!("subject={}\n", parsed(&issued).names().unwrap().subject), printed);
    }
}

#[test]
fn channel_binding_takes_the_hash_of_the_signature() {
    let rsa = Issued::builder("/CN=rsa").key(RSA).self_signed();
    let (ecdsa, edwards) = (Issued::authority("ecdsa"), Issued::builder("/CN=ed").key(ED25519).self_signed());
    for (issuer, signing, hash) in [
        (&rsa, "-sha1", "sha256"),
        (&rsa, "-sha224", "sha224"),
        (&rsa, "-sha256", "sha256"),
        (&rsa, "-sha512", "sha512"),
        (&rsa, "-sha3-384", "sha3-384"),
        (&rsa, "-sha384 -sigopt rsa_padding_mode:pss", "sha384"),
        (&rsa, "-sha1 -sigopt rsa_padding_mode:pss", "sha256"),
        (&ecdsa, "-sha1", "sha256"),
        (&ecdsa, "-sha384", "sha384"),
    ] {
        let issued = Issued::builder("/CN=db").signing(signing).issued_by(issuer);
        let ours: Vec<_> =
            end_point_hash(&der(&issued)).unwrap().iter().map(|b| format!("{b:02X}")).collect();
        let printed = issued.openssl(&format!("x509 -in cert.pem -noout -fingerprint -{hash}"));
        assert_eq!(Some(ours.join(":").as_str()), printed.trim().split('=').nth(1), "{signing}");
    }
    assert_eq!(end_point_hash(&der(&edwards)), None);
}

#[test]
fn a_damaged_certificate_causes_no_panic() {
    let whole = der(&Issued::authority("root").issue_for_localhost());
    for at in 0..whole.len() {
        assert!(Certificate::parse(&whole[..at]).is_err());
        for byte in [0, 0x1E, 0x7F, 0x80, 0xFF] {
            let mut damaged = whole.to_vec();
            damaged[at] = byte;
            end_point_hash(&damaged);
            drop(Certificate::parse(&damaged).map(|parsed| (parsed.names(), parsed.check_host("db"))));
        }
    }
}
