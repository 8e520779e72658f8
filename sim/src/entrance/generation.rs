//! Picking methods, secrets and encryption that fit together, so that every user has a way in and the pooler
//! has what the database will ask for.

use std::fmt::Write;

use pgshoal_core::config::{AuthType, SslMode};

use super::files::{BALANCERS, LDAP_OPTIONS};
use super::{DEPUTY, Entrance, Form, Keeping, LOOKOUT, Method, OWNER, Role};
use crate::postgres::{AUTH_QUERY, Encryption};
use crate::rng::Rng;

const SERVER_DEMANDS: [Option<Form>; 4] = [None, Some(Form::Plain), Some(Form::Md5), Some(Form::Scram)];

impl Entrance {
    pub(crate) fn generate(rng: &mut Rng, users: &[String]) -> Self {
        use Method::*;
        use SslMode::*;
        let has_hba = rng.chance(0.18);
        let mut methods = [*rng.pick(&[
            Any,
            Trust,
            Trust,
            Trust,
            Trust,
            Password,
            Password,
            Md5,
            Md5,
            Md5,
            Scram,
            Scram,
            Scram,
            Scram,
            Cert,
            Ldap,
            Pam,
            Passthrough,
            Passthrough,
        ]); 4];
        if has_hba {
            methods = [
                *rng.pick(&[Peer, Peer, Trust, Md5]),
                *rng.pick(&[Trust, Trust, Password, Md5, Scram, Pam]),
                *rng.pick(&[Cert, Passthrough, Ldap, Scram, Password]),
                *rng.pick(&[Reject, Reject, Md5, Scram]),
            ];
        }
        let checks_names = has_hba && rng.chance(0.3);
        let needs_tls = has_hba || matches!(methods[0], Cert | Passthrough);
        let server_tls =
            *rng.pick(&[Disable, Disable, Disable, Allow, Prefer, Prefer, Prefer, Require, VerifyFull]);
        let mut entrance = Self {
            methods,
            has_hba,
            checks_names,
            client_tls: match needs_tls || rng.chance(0.25) {
                true => *rng.pick(&[Allow, Prefer, Prefer, Require, VerifyCa, VerifyFull]),
                false => Disable,
            },
            server_tls,
            encryption: *rng.pick(match server_tls {
                Disable => &[Encryption::Declined, Encryption::Offered][..],
                Allow | Prefer => &[Encryption::Declined, Encryption::Offered, Encryption::Required],
                _ => &[Encryption::Offered, Encryption::Required],
            }),
            has_balancer: rng.chance(if has_hba { 0.5 } else { 0.1 }),
            fetches: rng.chance(0.5),
            roles: Vec::new(),
        };
        let looks_up = methods.iter().any(|method| method.needs_account()) && rng.chance(0.25);
        entrance.roles = users.iter().map(|user| entrance.generate_role(rng, user, looks_up)).collect();
        entrance.roles.extend(
            [OWNER, DEPUTY].map(|name| Role::new(name, Keeping::Nowhere, *rng.pick(&SERVER_DEMANDS))),
        );
        if entrance.looks_up() {
            entrance.roles.push(Role::new(
                LOOKOUT,
                Keeping::AuthFile(Form::Plain),
                *rng.pick(&SERVER_DEMANDS),
            ));
        }
        entrance
    }

    /// For a user's own configuration, whose names are not ours: plain passwords, and nothing else.
    pub(crate) fn by_password(rng: &mut Rng, auth_type: AuthType, logins: &[String]) -> Self {
        let method = match auth_type {
            AuthType::Trust => Method::Trust,
            AuthType::Plain => Method::Password,
            _ => Method::Md5,
        };
        let role =
            |name: &String| Role::new(name, Keeping::AuthFile(Form::Plain), *rng.pick(&SERVER_DEMANDS));
        Self {
            methods: [method; 4],
            has_hba: false,
            checks_names: false,
            client_tls: SslMode::Disable,
            server_tls: SslMode::Prefer,
            encryption: Encryption::Declined,
            has_balancer: false,
            fetches: false,
            roles: logins.iter().map(role).collect(),
        }
    }

    fn generate_role(&self, rng: &mut Rng, name: &str, looks_up: bool) -> Role {
        loop {
            let form = *rng.pick(&[Form::Plain, Form::Md5, Form::Scram]);
            let keeping = match rng.below(8) {
                0..7 if looks_up => Keeping::LookedUp(form),
                0..6 if !self.methods.iter().any(|method| method.needs_account()) => Keeping::Nowhere,
                _ => Keeping::AuthFile(form),
            };
            let role = Role::new(name, keeping, *rng.pick(&SERVER_DEMANDS));
            if self.methods.iter().all(|&method| can_serve(method, &role)) {
                return role;
            }
        }
    }

    pub(crate) fn is_open_to_all(&self) -> bool {
        self.methods[0] == Method::Any
    }

    /// What follows the host in an entry of `[databases]` that forces its user.
    pub(crate) fn owner_options(&self) -> String {
        match self.role(OWNER).filter(|_| !self.fetches) {
            Some(owner) => format!("user={OWNER} password={}", owner.password()),
            None => format!("user={OWNER} password_command=token"),
        }
    }

    /// Appends lines of the `[pgbouncer]` section.
    pub(crate) fn write_settings(&self, rng: &mut Rng, ini: &mut String) {
        let mut set =
            |key: &str, value: &str| writeln!(ini, "{key} = {value}").expect("a string takes any write");
        match self.methods[0] {
            _ if self.has_hba => [("auth_type", "hba"), ("auth_hba_file", "hba")]
                .into_iter()
                .for_each(|(key, value)| set(key, value)),
            Method::Password => set("auth_type", "plain"),
            method => set("auth_type", method.name()),
        }
        set("auth_file", "users");
        set("scram_iterations", "1");
        if self.methods[0] == Method::Ldap {
            set("auth_ldap_options", LDAP_OPTIONS);
        }
        if self.looks_up() {
            set("auth_user", LOOKOUT);
            set("auth_query", AUTH_QUERY);
            set("auth_dbname", rng.pick::<&str>(&["", "shop"]));
        }
        if self.passes_through() {
            set("auth_passthrough_ttl", rng.pick::<&str>(&["60", "60", "0.02", "0"]));
        }
        if self.fetches {
            set("password_refresh_interval", rng.pick::<&str>(&["300", "300", "0.05", "0"]));
        }
        if self.has_balancer {
            set("proxy_protocol_networks", BALANCERS);
        }
        if self.offers_tls() {
            set("client_tls_sslmode", name_of(self.client_tls));
            ["cert", "key", "ca"].into_iter().for_each(|file| set(&format!("client_tls_{file}_file"), file));
        }
        set("server_tls_sslmode", name_of(self.server_tls));
        if self.server_tls >= SslMode::Require {
            let can_bind = self.roles.iter().all(|role| role.on_server == Some(Form::Scram));
            set("server_tls_negotiation", rng.pick::<&str>(&["postgres", "postgres", "direct"]));
            set(
                "server_channel_binding",
                if can_bind { "require" } else { rng.pick::<&str>(&["prefer", "prefer", "disable"]) },
            );
        }
    }
}

/// Whether a login by `method` can be checked, and leaves the pooler with what the database asks of the role.
fn can_serve(method: Method, role: &Role) -> bool {
    let form = match role.keeping {
        Keeping::LookedUp(Form::Plain) => return false,
        Keeping::AuthFile(form) | Keeping::LookedUp(form) => form,
        Keeping::Nowhere => Form::Plain,
    };
    match (method, form, role.on_server) {
        (Method::Scram, Form::Md5, _) | (Method::Passthrough, _, None) => false,
        (_, Form::Plain, _) | (_, _, None) | (_, Form::Md5, Some(Form::Md5)) => true,
        // A verifier opens nothing without the keys that a client's proof reveals.
        (_, Form::Scram, Some(Form::Scram)) => {
            matches!(
                method,
                Method::Password | Method::Md5 | Method::Scram | Method::Passthrough | Method::Reject
            )
        }
        _ => false,
    }
}

fn name_of(mode: SslMode) -> &'static str {
    ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"][mode as usize]
}
