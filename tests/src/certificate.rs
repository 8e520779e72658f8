//! Throwaway certificates and keys, made by the `openssl` command.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

const P256: &str = "-algorithm EC -pkeyopt ec_paramgen_curve:P-256";

/// A certificate and its PKCS#8 key, in PEM files that are deleted when this is dropped.
pub struct Certificate {
    dir: TempDir,
}

pub struct CertificateBuilder {
    subject: String,
    key: String,
    extensions: String,
    signing: String,
}

impl Certificate {
    /// `subject` is written as for `openssl req -subj`: `/O=Shop/CN=alice`. Unless told otherwise the key is
    /// P-256, and there are no extensions, which before OpenSSL 3.2 makes it X.509 version 1.
    pub fn builder(subject: &str) -> CertificateBuilder {
        let (extensions, signing) = Default::default();
        CertificateBuilder { subject: subject.to_owned(), key: P256.to_owned(), extensions, signing }
    }

    /// A self-signed root.
    pub fn authority(name: &str) -> Self {
        Self::builder(&format!("/CN={name}")).authority().self_signed()
    }

    /// A server's certificate for `localhost`, 127.0.0.1 and ::1.
    pub fn issue_for_localhost(&self) -> Self {
        let names = "subjectAltName = DNS:localhost, IP:127.0.0.1, IP:::1";
        Self::builder("/CN=localhost").extension(names).issued_by(self)
    }

    /// A client's certificate, with this common name.
    pub fn issue_for_user(&self, name: &str) -> Self {
        Self::builder(&format!("/CN={name}")).issued_by(self)
    }

    pub fn cert_file(&self) -> PathBuf {
        self.dir.path().join("cert.pem")
    }

    pub fn key_file(&self) -> PathBuf {
        self.dir.path().join("key.pem")
    }

    pub fn cert_pem(&self) -> String {
        fs::read_to_string(self.cert_file()).expect("read a certificate")
    }

    pub fn key_pem(&self) -> String {
        fs::read_to_string(self.key_file()).expect("read a key")
    }

    /// Runs `openssl` beside `cert.pem` and `key.pem`, and returns what it prints.
    #[track_caller]
    pub fn openssl(&self, arguments: &str) -> String {
        openssl(self.dir.path(), arguments, &[])
    }
}

impl CertificateBuilder {
    /// Arguments of `openssl genpkey`, such as `-algorithm RSA`.
    pub fn key(self, arguments: &str) -> Self {
        Self { key: arguments.to_owned(), ..self }
    }

    /// A line of x509v3_config, such as `keyUsage = critical, keyCertSign`.
    pub fn extension(mut self, line: &str) -> Self {
        self.extensions += &format!("{line}\n");
        self
    }

    pub fn authority(self) -> Self {
        self.extension("basicConstraints = critical, CA:TRUE")
    }

    /// More arguments of `openssl x509`, such as `-sha384`. Without `-days` it lasts for 30.
    pub fn signing(self, arguments: &str) -> Self {
        Self { signing: arguments.to_owned(), ..self }
    }

    #[track_caller]
    pub fn self_signed(self) -> Certificate {
        self.sign(&["-signkey", "key.pem"])
    }

    #[track_caller]
    pub fn issued_by(self, issuer: &Certificate) -> Certificate {
        let (cert, key) = (issuer.cert_file(), issuer.key_file());
        self.sign(&["-CA", &cert.to_string_lossy(), "-CAkey", &key.to_string_lossy(), "-set_serial", "1"])
    }

    #[track_caller]
    fn sign(self, signer: &[&str]) -> Certificate {
        let dir = TempDir::with_prefix("pgshoal-certificate-").expect("a temporary folder");
        let path = dir.path();
        openssl(path, &format!("genpkey -out key.pem {}", self.key), &[]);
        openssl(path, "req -new -utf8 -multivalue-rdn -key key.pem -out request.pem -subj", &[&self.subject]);
        let mut arguments = format!("x509 -req -in request.pem -out cert.pem {}", self.signing);
        if !self.extensions.is_empty() {
            fs::write(path.join("extensions"), &self.extensions).expect("write the extensions");
            arguments += " -extfile extensions";
        }
        openssl(path, &arguments, signer);
        Certificate { dir }
    }
}

#[track_caller]
fn openssl(dir: &Path, words: &str, more: &[&str]) -> String {
    let output = Command::new("openssl").args(words.split_whitespace()).args(more).current_dir(dir).output();
    let output = output.expect("start openssl (sudo apt-get install openssl)");
    assert!(output.status.success(), "openssl {words}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
