//! A throwaway OpenLDAP server.

use std::net::TcpStream;
use std::process::Command;

use pgshoal_tests::{Certificate, Process, Site, find_daemon, wait_until};

pub(super) const PASSWORD: &str = "sésame ouvre-toi";
pub(super) const SEARCHER_PASSWORD: &str = "password-of-the-searcher";
/// Has every character that means something in a name or a filter.
pub(super) const ODD_USER: &str = r"#o,d+d=(*)\";

/// Uses only what is built into slapd. A bind with a name and no password succeeds, as on Active Directory.
const SETTINGS: &str = "
objectclass ( 1.3.6.1.4.1.32473.1 NAME 'thing' SUP top STRUCTURAL MAY ( cn $ uid $ userPassword $ description ) )
allow bind_anon_dn
threads 4
database ldif
suffix cn=root
directory .
access to attrs=userPassword by anonymous auth
access to dn.subtree=cn=staff,cn=root by dn.exact=uid=searcher,cn=root read
access to * by * read
";

/// Under `cn=people,cn=root` are `alice`, [`ODD_USER`], and two twins with one `description`. Only
/// `uid=searcher,cn=root` can find `bob`, who is under `cn=staff,cn=root`.
pub(super) struct Directory {
    pub(super) process: Process,
    plain: Site,
    secure: Site,
}

impl Directory {
    pub(super) fn start(certificate: &Certificate) -> Self {
        let (plain, secure) = (Site::reserve(), Site::reserve());
        let (cert, key) = (certificate.cert_file(), certificate.key_file());
        let tls = format!("TLSCertificateFile {}\nTLSCertificateKeyFile {}", cert.display(), key.display());
        plain.write("slapd.conf", &format!("{tls}{SETTINGS}"));
        plain.write("entries", &entries());
        let program = find_daemon("slapd");
        let slapd = |arguments: &[&str]| {
            let mut command = Command::new(&program);
            command.current_dir(plain.dir()).args(arguments).args(["-f", "slapd.conf"]);
            command
        };
        let added = slapd(&["-T", "add", "-l", "entries"]).output().unwrap();
        assert!(added.status.success(), "{}", String::from_utf8_lossy(&added.stderr));
        let urls = format!("ldap://127.0.0.1:{} ldaps://127.0.0.1:{}", plain.port(), secure.port());
        let mut process = Process::spawn(&mut slapd(&["-d", "stats", "-h", &urls]), &plain.dir().join("log"));
        wait_until("slapd listens", || {
            assert_eq!(process.exit_status(), None, "slapd exited");
            [&plain, &secure].iter().all(|site| TcpStream::connect(("127.0.0.1", site.port())).is_ok())
        });
        Self { process, plain, secure }
    }

    pub(super) fn port(&self) -> u16 {
        self.plain.port()
    }

    pub(super) fn ldaps_port(&self) -> u16 {
        self.secure.port()
    }
}

fn entries() -> String {
    let folder =
        |name: &str, parent: &str| format!("dn: cn={name}{parent}\nobjectClass: thing\ncn: {name}\n\n");
    let user = |uid: &str, parent: &str, password: &str, description: &str| {
        let escaped: String = uid.bytes().map(|byte| format!("\\{byte:02x}")).collect();
        format!(
            "dn: uid={escaped},{parent}\nobjectClass: thing\nuid: {uid}\nuserPassword: {password}\n\
             description: {description}\n\n"
        )
    };
    [
        folder("root", ""),
        folder("people", ",cn=root"),
        folder("staff", ",cn=root"),
        user("searcher", "cn=root", SEARCHER_PASSWORD, "searcher"),
        user("alice", "cn=people,cn=root", PASSWORD, "ally"),
        user(ODD_USER, "cn=people,cn=root", PASSWORD, "odd"),
        user("castor", "cn=people,cn=root", PASSWORD, "twin"),
        user("pollux", "cn=people,cn=root", PASSWORD, "twin"),
        user("bob", "cn=staff,cn=root", PASSWORD, "bob"),
    ]
    .concat()
}
