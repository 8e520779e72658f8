use std::process::Command;
use std::time::Duration;

use pgshoal_tests::{CertificateBuilder, Site};
use rustls::pki_types::UnixTime;

use super::*;
use crate::tls::x509::{Authorities, Purpose};

const GOOD: &str = "";
const DAY: i64 = 86_400;

/// Checks our verdict on a server's chain, leaf first, and that OpenSSL comes to the same.
#[track_caller]
fn judge(chain: &[&Issued], trusted: &[&Issued], fault: &str) {
    judge_for(Purpose::Server, 0, chain, trusted, fault);
}

#[track_caller]
fn judge_for(purpose: Purpose, days_on: i64, chain: &[&Issued], trusted: &[&Issued], fault: &str) {
    let time = UnixTime::now().as_secs().saturating_add_signed(days_on * DAY);
    let others: Vec<_> = chain[1..].iter().copied().map(der).collect();
    let ours = Authorities::new(trusted.iter().copied().map(parsed).collect()).and_then(|authorities| {
        let now = UnixTime::since_unix_epoch(Duration::from_secs(time));
        authorities.verify(&parsed(chain[0]), &others, purpose, now)
    });
    match fault {
        GOOD => ours.unwrap(),
        fault => assert_fault(ours, fault),
    }

    let site = Site::reserve();
    let bundle =
        |name, list: &[&Issued]| site.write(name, &list.iter().map(|c| c.cert_pem()).collect::<String>());
    let purpose = if purpose == Purpose::Client { "sslclient" } else { "sslserver" };
    let theirs = Command::new("openssl")
        .args(["verify", "-auth_level", "2", "-no-CApath", "-purpose", purpose, "-attime", &time.to_string()])
        .args(["-CAfile".into(), bundle("trusted", trusted), "-untrusted".into(), bundle("sent", chain)])
        .arg(chain[0].cert_file())
        .output()
        .unwrap();
    assert_eq!(theirs.status.success(), fault == GOOD, "OpenSSL disagrees: {theirs:?}");
}

fn named(name: &str) -> CertificateBuilder {
    Issued::builder(&format!("/CN={name}"))
}

#[test]
fn what_the_manual_of_postgresql_makes_is_accepted() {
    let own = named("db").authority().self_signed();
    judge(&[&own], &[&own], GOOD);
    let old_root = named("root").key(RSA).self_signed();
    let plain = named("db").issued_by(&old_root);
    judge(&[&old_root], &[&old_root], GOOD);
    judge(&[&plain], &[&own, &old_root], GOOD);
    judge_for(Purpose::Client, 0, &[&plain], &[&old_root], GOOD);

    let root = named("root").authority().key(ED25519).self_signed();
    let link = named("link").authority().key(RSA).issued_by(&root);
    let pss = "-sha384 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest";
    let leaf = named("db").signing(pss).issued_by(&link);
    judge(&[&leaf, &link], &[&root], GOOD);
    judge(&[&leaf, &own, &root, &link], &[&root], GOOD);
    judge(&[&leaf], &[&link, &root], GOOD);
    judge(&[&leaf], &[&root], "is from \"CN=link\", which is not in the CA file");
    judge(&[&leaf, &link], &[&link], "no root");
    judge(&[&leaf, &link], &[&link, &own], "is from \"CN=root\"");
}

#[test]
fn a_chain_needs_true_signatures_up_to_a_trusted_root() {
    let (root, impostor) = (named("root").self_signed(), named("root").self_signed());
    let leaf = named("db").issued_by(&impostor);
    judge(&[&leaf, &impostor], &[&Issued::authority("other")], "self-signed, and not in the CA file");
    let refused = |chain: &[&Issued]| judge(chain, &[&root], "the certificate");
    refused(&[&leaf]);
    refused(&[&leaf, &impostor]);
    refused(&[&impostor]);
    judge(&[&named("db").signing("-sha1").issued_by(&root)], &[&root], "weak");
    let weak = named("weak").key("-algorithm RSA -pkeyopt rsa_keygen_bits:1024").authority().self_signed();
    judge(&[&named("db").issued_by(&weak)], &[&weak], "under 2048 bits");

    let verify = |leaf, others: &[_]| {
        Authorities::new(vec![parsed(&root)])?.verify(&leaf, others, Purpose::Client, UnixTime::now())
    };
    let alice = root.issue_for_user("alice");
    verify(parsed(&alice), &[]).unwrap();
    assert_fault(verify(altered(&alice, b"alice", b"admin"), &[]), "wrong signature");
    assert_fault(verify(parsed(&alice), &vec![der(&root); 11]), "more than 10");
}

#[test]
fn a_stranger_causes_bounded_work_and_a_short_message() {
    let maze = named("maze").authority().self_signed();
    let twin = |serial| {
        let pem = maze.openssl(&format!("x509 -in cert.pem -signkey key.pem -set_serial {serial}"));
        CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()
    };
    let (leaf, twins) = (parsed(&maze.issue_for_user("alice")), (1..=10).map(twin).collect::<Vec<_>>());
    let authorities = Authorities::new(vec![parsed(&Issued::authority("root"))]).unwrap();
    // There are ten factorial ways through it.
    assert!(authorities.verify(&leaf, &twins, Purpose::Client, UnixTime::now()).is_err());

    let wordy = Issued::builder(&"/OU=words".repeat(1000)).self_signed();
    let fault =
        authorities.verify(&parsed(&wordy.issue_for_user("alice")), &[], Purpose::Client, UnixTime::now());
    assert_fault(fault, "\"CN=alice\" is from \"(a very long name)\"");
}

#[test]
fn every_link_must_be_in_date() {
    for days in [[2, 9, 9], [9, 2, 9], [9, 9, 2]] {
        let [root, link, leaf] = days.map(|days| format!("-days {days}"));
        let root = named("root").authority().signing(&root).self_signed();
        let link = named("link").authority().signing(&link).issued_by(&root);
        let leaf = named("db").signing(&leaf).issued_by(&link);
        for (days_on, fault) in [(-1, "not valid before"), (1, GOOD), (3, "expired at")] {
            judge_for(Purpose::Server, days_on, &[&leaf, &link], &[&root], fault);
        }
    }
}

#[test]
fn only_an_authority_may_sign_and_only_so_far() {
    const CA: &str = "basicConstraints = CA:TRUE";
    let root = Issued::authority("root");
    for (extensions, fault) in [
        (&[][..], "not that of an authority"),
        (&["basicConstraints = CA:FALSE"], "not that of an authority"),
        (&["keyUsage = keyCertSign"], "not that of an authority"),
        (&[CA, "keyUsage = digitalSignature"], "not that of an authority"),
        (&[CA, "extendedKeyUsage = clientAuth"], "not for TLS servers"),
        (&[CA, "1.2.3.4 = critical, ASN1:NULL"], "unknown critical extension 1.2.3.4"),
        (&["basicConstraints = CA:TRUE, pathlen:0", "keyUsage = critical, keyCertSign"], GOOD),
    ] {
        let link = extensions.iter().fold(named("link"), |link, line| link.extension(line)).issued_by(&root);
        judge(&[&named("db").issued_by(&link), &link], &[&root], fault);
    }
    for (length, fault) in [(0, "path length"), (1, GOOD)] {
        let root = named("root").extension(&format!("{CA}, pathlen:{length}")).self_signed();
        let link = named("link").authority().issued_by(&root);
        judge(&[&named("db").issued_by(&link), &link], &[&root], fault);
    }
    for line in ["basicConstraints = CA:FALSE", "subjectAltName = DNS:db"] {
        let server = named("db").extension(line).self_signed();
        judge(&[&server], &[&server], GOOD);
        judge(&[&named("other").issued_by(&server)], &[&server], "not that of an authority");
    }
}

#[test]
fn a_leaf_serves_only_its_purpose() {
    let root = Issued::authority("root");
    for (line, as_client, as_server) in [
        ("extendedKeyUsage = critical, clientAuth", GOOD, "not for TLS servers"),
        ("extendedKeyUsage = serverAuth", "not for TLS clients", GOOD),
        ("extendedKeyUsage = anyExtendedKeyUsage", "key usage", "key usage"),
        ("keyUsage = digitalSignature", GOOD, GOOD),
        ("keyUsage = keyEncipherment", "key usage", GOOD),
        ("keyUsage = cRLSign", "key usage", "key usage"),
        ("nsCertType = server", "key usage", GOOD),
        ("1.2.3.4 = ASN1:NULL", GOOD, GOOD),
        ("1.2.3.4 = critical, ASN1:NULL", "critical", "critical"),
    ] {
        let leaf = named("db").extension(line).issued_by(&root);
        judge_for(Purpose::Client, 0, &[&leaf], &[&root], as_client);
        judge_for(Purpose::Server, 0, &[&leaf], &[&root], as_server);
    }
}

#[test]
fn name_constraints_bind_all_below() {
    const OUTSIDE: &str = "name constraints";
    let root = named("root").authority().extension(
        "nameConstraints = critical, permitted;DNS:shop.test, excluded;DNS:vault.shop.test, \
         permitted;IP:10.0.0.0/255.0.0.0, permitted;email:shop.test, permitted;URI:.shop.test, \
         permitted;RID:1.2.3, permitted;dirName:shop\n[shop]\nO = Shop",
    );
    let root = root.self_signed();
    let link = Issued::builder("/O=Shop/CN=link").authority().issued_by(&root);
    for (subject, names, fault) in [
        ("/O=shop/CN=alice", "", GOOD),
        ("/O=Bank/CN=alice", "", OUTSIDE),
        ("/O=Shop/CN=db.shop.test", "", GOOD),
        ("/O=Shop/CN=db.bank.test", "", OUTSIDE),
        ("/O=Shop/CN=db.bank.test", "IP:10.1.2.3", OUTSIDE),
        ("/O=Shop/CN=db.bank.test", "DNS:SHOP.test, DNS:*.eu.shop.test, IP:10.1.2.3", GOOD),
        ("/O=Shop/emailAddress=a@bank.test", "", OUTSIDE),
        ("/O=Shop", "DNS:db.shop.test, DNS:workshop.test", OUTSIDE),
        ("/O=Shop", "DNS:db.vault.shop.test", OUTSIDE),
        ("/O=Shop", "IP:11.1.2.3", OUTSIDE),
        ("/O=Shop", "IP:::1", OUTSIDE),
        ("/O=Shop", "email:a@shop.test, URI:spiffe://eu.shop.test/db", GOOD),
        ("/O=Shop", "email:a@eu.shop.test", OUTSIDE),
        ("/O=Shop", "URI:spiffe://bank.test/.shop.test", OUTSIDE),
        ("/O=Shop", "RID:1.2.3", OUTSIDE),
    ] {
        let mut leaf = Issued::builder(subject);
        if !names.is_empty() {
            leaf = leaf.extension(&format!("subjectAltName = {names}"));
        }
        judge(&[&leaf.issued_by(&link), &link], &[&root], fault);
    }
    let stray = Issued::builder("/O=Bank/CN=link").authority().issued_by(&root);
    judge(&[&Issued::builder("/O=Shop").issued_by(&stray), &stray], &[&root], OUTSIDE);
}
