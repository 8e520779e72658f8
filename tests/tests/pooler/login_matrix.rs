//! psql against every client method, stored secret, server method and use of TLS. [`Case::expected`] is the rule.

use std::thread;

use pgshoal_tests::{Certificate, Pooler, Postgres, Psql};
use postgres_protocol::password::{md5, scram_sha_256};

const PASSWORD: &str = "open sesame";

/// By their names in an HBA file.
const CLIENT_METHODS: [&str; 6] = ["trust", "password", "md5", "scram-sha-256", "cert", "passthrough"];
const SERVER_METHODS: [&str; 4] = ["trust", "password", "md5", "scram-sha-256"];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stored {
    Plain,
    Hash,
    Verifier,
}

#[derive(Debug, Clone, Copy)]
struct Role {
    stored: Stored,
    is_in_auth_file: bool,
    server_method: &'static str,
}

#[derive(Debug, Clone, Copy)]
struct Case {
    role: Role,
    client_method: &'static str,
    has_client_tls: bool,
    has_server_tls: bool,
    /// The password, or for `cert` the certificate.
    is_right: bool,
}

impl Case {
    /// What the query shows, or words of the refusal.
    fn expected(&self) -> Result<String, &'static str> {
        let Self { role: Role { stored, server_method, .. }, client_method, .. } = *self;
        // Can the pooler tell that the client is who it says?
        match client_method {
            "trust" => {}
            "cert" if !self.has_client_tls => return Err("requires a valid client certificate"),
            "cert" if !self.is_right => return Err("certificate authentication failed"),
            "passthrough" if !self.has_client_tls => return Err("SSL required"),
            "passthrough" if server_method == "trust" => return Err("cannot be checked"),
            "scram-sha-256" if stored == Stored::Hash => return Err("password authentication failed"),
            _ if !self.is_right => return Err("password authentication failed"),
            _ => {}
        }
        // Can it answer the server? A verifier needs the keys that a client's password or proof reveals.
        let can_answer = match (server_method, stored) {
            ("trust", _) | (_, Stored::Plain) | ("md5", Stored::Hash) => true,
            ("scram-sha-256", Stored::Verifier) if !matches!(client_method, "trust" | "cert") => true,
            _ => client_method == "passthrough",
        };
        can_answer
            .then(|| format!("{} {}", self.role.name(), self.has_server_tls))
            .ok_or("the server asks for")
    }

    fn is_scram(&self) -> bool {
        self.client_method == "scram-sha-256"
            || (self.client_method, self.role.stored) == ("md5", Stored::Verifier)
    }
}

impl Role {
    fn all() -> Vec<Self> {
        let mut roles = Vec::new();
        for stored in [Stored::Plain, Stored::Hash, Stored::Verifier] {
            for is_in_auth_file in [true, false] {
                roles.extend(SERVER_METHODS.map(|server_method| Self {
                    stored,
                    is_in_auth_file,
                    server_method,
                }));
            }
        }
        roles
    }

    fn name(&self) -> String {
        let source = if self.is_in_auth_file { "file" } else { "query" };
        format!("{:?}_{source}_{}", self.stored, self.server_method)
    }

    fn secret(&self, stored: Stored, verifier: &str) -> String {
        match stored {
            Stored::Plain => PASSWORD.to_owned(),
            Stored::Hash => md5(PASSWORD.as_bytes(), &self.name()),
            Stored::Verifier => verifier.to_owned(),
        }
    }
}

struct Stage {
    postgres: Postgres,
    verifier: String,
    authority: Certificate,
    host: Certificate,
    mapped: Certificate,
    unmapped: Certificate,
}

impl Stage {
    fn start() -> Self {
        let authority = Certificate::authority("authority");
        let host = authority.issue_for_localhost();
        let rules = Role::all()
            .into_iter()
            .map(|role| format!("host all {} all {}", role.name(), role.server_method));
        let postgres = rules.fold(Postgres::builder().tls(&host), |builder, rule| builder.hba(&rule)).start();
        let verifier = scram_sha_256(PASSWORD.as_bytes());
        let mut admin = postgres.connect();
        admin.run("create table secrets (name text, secret text)");
        for role in Role::all() {
            let on_server = if role.server_method == "md5" { Stored::Hash } else { Stored::Verifier };
            let (name, secret) = (role.name(), role.secret(role.stored, &verifier));
            admin.run(&format!(
                "create role \"{name}\" login password '{}'",
                role.secret(on_server, &verifier)
            ));
            if !role.is_in_auth_file {
                admin.run(&format!("insert into secrets values ('{name}', '{secret}')"));
            }
        }
        let [mapped, unmapped] = ["mapped", "unmapped"].map(|name| authority.issue_for_user(name));
        Self { postgres, verifier, authority, host, mapped, unmapped }
    }

    /// The database picks the method. It has one server, so no case inherits the server of another.
    fn pooler(&self, has_server_tls: bool) -> Pooler {
        let mut pooler = Pooler::builder(&self.postgres).client_tls("allow", &self.host);
        let rules = CLIENT_METHODS.map(|method| {
            format!(
                "host by_{method} all all {method}{}\n",
                if method == "cert" { " map=testers" } else { "" }
            )
        });
        let maps: String =
            Role::all().iter().map(|role| format!("testers mapped {}\n", role.name())).collect();
        for method in CLIENT_METHODS {
            pooler = pooler.database(&format!("by_{method}"), "dbname=postgres max_db_connections=1");
        }
        for role in Role::all().into_iter().filter(|role| role.is_in_auth_file) {
            pooler = pooler.user(&role.name(), &role.secret(role.stored, &self.verifier));
        }
        pooler
            .set("workers", 4)
            .hba(&rules.concat())
            .file("auth_ident_file", &maps)
            .set("auth_user", "postgres")
            .set("auth_dbname", "postgres")
            .set("auth_query", "select * from secrets where name = $1")
            .set("client_tls_ca_file", self.authority.cert_file().display())
            .set("server_tls_ca_file", self.authority.cert_file().display())
            .set("server_tls_sslmode", if has_server_tls { "verify-full" } else { "disable" })
            .set("server_login_retry", 0)
            .start()
    }

    fn attempt(&self, pooler: &Pooler, case: Case) -> Result<String, String> {
        let database = format!("by_{}", case.client_method);
        let psql = Psql::new(&self.postgres, pooler.port(), &case.role.name(), &database)
            .with("password", if case.is_right { PASSWORD } else { "open barley" })
            .with("sslmode", if case.has_client_tls { "verify-full" } else { "disable" })
            .with("sslrootcert", self.authority.cert_file().display())
            .with(
                "channel_binding",
                if case.has_client_tls && case.is_scram() { "require" } else { "disable" },
            );
        let psql = match case.client_method {
            "cert" => psql.with_certificate(if case.is_right { &self.mapped } else { &self.unmapped }),
            _ => psql,
        };
        psql.run("select session_user || ' ' || ssl from pg_stat_ssl where pid = pg_backend_pid()")
    }

    /// The cases that break the rule.
    fn surprises(&self, has_server_tls: bool) -> Vec<String> {
        let pooler = self.pooler(has_server_tls);
        let surprises = cases(has_server_tls).into_iter().filter_map(|case| {
            match (self.attempt(&pooler, case), case.expected()) {
                (Ok(rows), Ok(expected)) if rows == expected => None,
                (Err(error), Err(words)) if error.contains("FATAL") && error.contains(words) => None,
                (found, expected) => Some(format!("{case:?}: expected {expected:?}, found {found:?}")),
            }
        });
        surprises.collect()
    }
}

fn cases(has_server_tls: bool) -> Vec<Case> {
    let mut cases = Vec::new();
    for client_method in CLIENT_METHODS {
        for has_client_tls in [false, true] {
            for role in Role::all() {
                let case = Case { role, client_method, has_client_tls, has_server_tls, is_right: true };
                cases.push(case);
                // The wrong one follows the right one, when there is most to inherit.
                if has_client_tls == has_server_tls {
                    cases.push(Case { is_right: false, ..case });
                }
            }
        }
    }
    cases
}

#[test]
fn every_combination_is_served_or_refused_as_the_rule_says() {
    let stage = &Stage::start();
    let surprises = thread::scope(|scope| {
        let halves = [false, true].map(|has_server_tls| scope.spawn(move || stage.surprises(has_server_tls)));
        halves.map(|half| half.join().unwrap()).concat()
    });
    assert!(surprises.is_empty(), "{} surprises:\n{}", surprises.len(), surprises.join("\n"));
}
