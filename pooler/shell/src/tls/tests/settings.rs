use pgshoal_tests::Site;
use rustls::version::TLS12;

use super::*;
use crate::tls::{Tls, ciphers};

fn warnings(config: &Config) -> Result<String, String> {
    Tls::load(config).map(|(_, warnings)| warnings.join("\n"))
}

#[test]
fn cipher_strings_mean_what_they_mean_to_openssl() {
    let (shell, ours) = (Issued::authority("any"), ciphers::names(&TLS12));
    for text in [
        "HIGH:MEDIUM:+3DES:!aNULL",
        "DEFAULT:!AES128",
        "DEFAULT@SECLEVEL=1",
        "ECDHE+AESGCM,EECDH+CHACHA20 !ECDSA",
        "AES128:CHACHA20:AES256:@STRENGTH",
        "ALL:+aRSA:+AES256",
        "AES128:ALL:-aECDSA:ECDSA+AES",
        "ALL:!CHACHA20:CHACHA20:-AES128",
        "RSA:SHA256:SHA384:ECDHE-RSA-AES128-GCM-SHA256:DHE-RSA-AES256-GCM-SHA384",
        "TLSv1.2:!kRSA:!SHA1:!SHA256:!eNULL:!DH:!SSLv3:!COMPLEMENTOFDEFAULT",
    ] {
        let printed = shell.openssl(&format!("ciphers {}", text.replace(' ', ":")));
        let expected: Vec<_> = printed.trim().split(':').filter(|name| ours.contains(name)).collect();
        let selected: Vec<_> = ciphers::select_tls12(text).suites.into_iter().map(ciphers::name).collect();
        assert_eq!(selected, expected, "{text}");
    }
}

#[test]
fn what_cannot_be_had_is_told() {
    let issued = Issued::authority("db");
    let with = |change: fn(&mut Config)| {
        let mut config = serving(&issued);
        change(&mut config);
        warnings(&config)
    };
    assert_eq!(with(|_| {}).unwrap(), "");
    assert_eq!(with(|c| c.client_tls_ciphers = "fast".into()).unwrap(), "");
    assert_eq!(
        with(|c| c.server_tls_ciphers = "HIGH:MEDIUM:DHE+AES:+3DES:!aNULL".into()).unwrap(),
        "server_tls_ciphers: these are not supported and are left out: MEDIUM, DHE+AES"
    );
    let warns = |change, expected| assert_fault(Err::<(), _>(with(change).unwrap()), expected);
    warns(
        |c| c.client_tls13_ciphers = "TLS_AES_128_CCM_SHA256:TLS_AES_128_GCM_SHA256".into(),
        "out: TLS_AES_128_CCM",
    );
    warns(|c| c.client_tls_ciphers = "AES256-SHA".into(), "so TLS 1.2 is off");
    warns(|c| c.client_tls_protocols = "all".into(), "tlsv1.0 and tlsv1.1 are not supported");
    warns(|c| c.client_tls_dheparams = "legacy".into(), "client_tls_dheparams has no effect");
    warns(|c| c.server_tls_ca_file = "unread".into(), "server_tls_ca_file has no effect");

    assert_fault(with(|c| c.server_tls_protocols = "tlsv1.0, tlsv1.1".into()), "neither tlsv1.2 nor tlsv1.3");
    assert_fault(with(|c| c.client_tls_protocols = "sslv3".into()), "client_tls_protocols: \"sslv3\"");
    assert_fault(
        with(|c| c.client_tls_ecdhcurve = "secp521r1".into()),
        "client_tls_ecdhcurve: \"secp521r1\"",
    );
    assert_fault(
        with(|c| (c.client_tls_protocols, c.client_tls_ciphers) = ("!TLSv1.3".into(), "RC4".into())),
        "client_tls_ciphers allows none of ECDHE",
    );
    assert_fault(with(|c| c.client_tls_sslmode = SslMode::VerifyCa), "client_tls_ca_file must be set");
    assert_fault(with(|c| c.client_tls_key_file.clear()), "client_tls_key_file must both be set");
    assert_fault(with(|c| c.client_tls_ca_file = c.client_tls_key_file.clone()), "holds no certificate");
    assert_fault(with(|c| c.client_tls_cert_file = "/dev/zero".into()), "larger than 4 MB");
    assert_fault(with(|c| c.client_tls_key_file += ".gone"), ".gone: No such file");
}

#[test]
fn keys_load_in_every_usual_form() {
    let site = Site::reserve();
    let load = |cert: &str, key: &str| {
        warnings(&Config {
            server_tls_cert_file: text(site.write("cert", cert)),
            server_tls_key_file: text(site.write("key", key)),
            ..Config::default()
        })
    };
    let (rsa, ecdsa) = (Issued::builder("/CN=db").key(RSA).self_signed(), Issued::authority("db"));
    for issued in [&rsa, &ecdsa] {
        let (cert, old_form) = (issued.cert_pem(), issued.openssl("pkey -in key.pem -traditional"));
        assert!(old_form.contains("BEGIN RSA PRIVATE") || old_form.contains("BEGIN EC PRIVATE"));
        let both =
            format!("{}{old_form}{cert}", issued.openssl("ecparam -name prime256v1")).replace('\n', "\r\n");
        load(&cert, &issued.key_pem()).unwrap();
        load(&issued.openssl("x509 -in cert.pem -text"), &old_form).unwrap();
        load(&both, &both).unwrap();
        for form in ["", "-traditional"] {
            let encrypted = issued.openssl(&format!("pkey -in key.pem -aes128 -passout pass:word {form}"));
            assert_fault(load(&cert, &encrypted), "the key is encrypted");
        }
        assert_fault(load(&cert, &cert), "holds no private key");
        assert_fault(load(&cert, &old_form[..100]), "no END line");
        assert_fault(
            load(&cert, &Issued::authority("other").key_pem()),
            "not the key of the first certificate",
        );
    }
    let weak = Issued::builder("/CN=db").key("-algorithm RSA -pkeyopt rsa_keygen_bits:1024").self_signed();
    assert_fault(load(&weak.cert_pem(), &weak.key_pem()), "not RSA of 2048 to 8192 bits");
}
