//! The configuration that `--upstream URL` stands for.

use std::collections::BTreeMap;
use std::io;

use percent_encoding::percent_decode_str;

use super::document::{Assignment, Document, Entry, List, Value};
use super::error::{ConfigError, Location, quoted};
use super::kind::{Kind, NAME};
use super::load::Loaded;
use super::overrides::Overrides;
use super::secret::{PASSWORD_BYTES_MAX, Secret};
use super::settings::Config;
use super::text::ReadFile;
use super::{FALLBACK_DATABASE, is_valid_name};

const DEFAULTS: [(&str, &str); 4] = [
    ("listen_addr", "127.0.0.1,::1"),
    ("unix_socket_dir", ""),
    ("pool_mode", "transaction"),
    ("max_client_conn", "1000"),
];

/// libpq's parameters that mean the same on a database entry.
const ENTRY_PARAMETERS: [&str; 5] =
    ["host", "port", "target_session_attrs", "application_name", "client_encoding"];

/// libpq's parameters that are global settings here.
const GLOBAL_PARAMETERS: [(&str, &str); 7] = [
    ("connect_timeout", "server_connect_timeout"),
    ("sslmode", "server_tls_sslmode"),
    ("sslrootcert", "server_tls_ca_file"),
    ("sslcert", "server_tls_cert_file"),
    ("sslkey", "server_tls_key_file"),
    ("sslnegotiation", "server_tls_negotiation"),
    ("channel_binding", "server_channel_binding"),
];

/// libpq's parameters that every connection satisfies, and the values for which it does.
const SATISFIED_PARAMETERS: [(&str, &[&str]); 1] = [("gssencmode", &["disable", "prefer"])];

/// The parts of a URL under libpq's parameter names, decoded. An empty part is left out.
type Parameters = BTreeMap<String, String>;

impl Config {
    /// A pooler on loopback that admits only the URL's user, to the URL's database, with the password that
    /// the server takes. As in libpq, a password in the URL comes before `env_password`.
    pub fn from_upstream(url: &str, env_password: Option<&str>, trust: bool) -> Result<Loaded, ConfigError> {
        let no_files = &mut |_: &str| Err(io::ErrorKind::NotFound.into());
        Self::from_upstream_with(url, env_password, trust, &Overrides::default(), no_files)
    }

    /// `read` is for the files that `overrides` name.
    pub fn from_upstream_with(
        url: &str,
        env_password: Option<&str>,
        trust: bool,
        overrides: &Overrides,
        read: ReadFile<'_>,
    ) -> Result<Loaded, ConfigError> {
        let at = Location::file("--upstream");
        let mut parameters = parse_url(url).map_err(|problem| at.error(problem))?;
        let user = parameters.remove("user").filter(|user| is_valid_name(user)).ok_or_else(|| {
            at.error(format_args!("user: expected {}, as in postgres://user@host/db", NAME.expected()))
        })?;
        let name = parameters.remove("dbname").unwrap_or_else(|| user.clone());
        if name == FALLBACK_DATABASE {
            return Err(at.error("expected the name of one database, not *"));
        }
        if !parameters.contains_key("host") {
            return Err(
                at.error("expected a host, as in postgres://user@host/db or postgres://user@/db?host=/dir")
            );
        }
        let password = parameters.remove("password").unwrap_or_else(|| env_password.unwrap_or("").to_owned());
        let auth_type = auth_type(&password, trust).map_err(|problem| at.error(problem))?;

        apply_root_certificate(&mut parameters);
        // It is libpq's default, and so no wish for a monitor.
        parameters.retain(|key, value| (&**key, &**value) != ("target_session_attrs", "any"));
        let mut take = |parameter: &str, key: &str| {
            parameters.remove(parameter).map(|value| Assignment::new(&at, key, Value::Text(value)))
        };
        let defaults = DEFAULTS.into_iter().chain([("auth_type", auth_type)]);
        let globals = defaults
            .map(|(key, value)| Assignment::new(&at, key, Value::Text(value.into())))
            .chain(GLOBAL_PARAMETERS.into_iter().filter_map(|(parameter, key)| take(parameter, key)))
            .collect();
        let assignments = ENTRY_PARAMETERS.into_iter().filter_map(|key| take(key, key)).collect();
        let entries = vec![Entry { at: at.clone(), list: List::Databases, name, assignments }];
        let mut document = Document { globals, entries, ..Document::default() };
        overrides.amend(&mut document)?;
        let mut loaded = Loaded::from_document(&document, &at)?;
        loaded.config.user_settings.entry(user).or_default().password.get_or_insert(Secret::Plain(password));
        loaded.with_users(&document, &at, read)
    }
}

/// As in libpq, naming an authority makes `require` verify, and `system` stands for the machine's own.
fn apply_root_certificate(parameters: &mut Parameters) {
    let implied = match (parameters.get("sslrootcert").map(String::as_str), parameters.get("sslmode")) {
        (Some("system"), _) => parameters.remove("sslrootcert").map(|_| "verify-full"),
        (Some(_), Some(mode)) if mode == "require" => Some("verify-ca"),
        _ => None,
    };
    parameters.extend(implied.map(|mode| ("sslmode".into(), mode.into())));
}

fn auth_type(password: &str, trust: bool) -> Result<&'static str, String> {
    if password.len() > PASSWORD_BYTES_MAX || password.contains('\0') {
        return Err(format!("password: expected text of at most {PASSWORD_BYTES_MAX} bytes"));
    }
    match (password.is_empty(), trust) {
        (false, false) => Ok("scram-sha-256"),
        (true, true) => Ok("trust"),
        (true, false) => {
            Err("no password: set PGPASSWORD, or pass --auth trust to let every local user in without one"
                .into())
        }
        (false, true) => Err("--auth trust is refused with a password (from PGPASSWORD or the URL), since \
                              every local user would get in without knowing it"
            .into()),
    }
}

fn parse_url(url: &str) -> Result<Parameters, String> {
    let rest = ["postgres://", "postgresql://"]
        .into_iter()
        .find_map(|scheme| url.trim().strip_prefix(scheme))
        .ok_or("expected a URL such as postgres://user@host/db")?;
    let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    // Guessing where such a password ends could send a part of it out as a host or database name.
    if tail.contains('@') {
        return Err(
            "expected no @ after the host; in a password or name, write / as %2F, ? as %3F and @ as %40"
                .into(),
        );
    }
    let (credentials, endpoint) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (host, port) = split_endpoints(endpoint)?;
    let (path, query) = tail.split_once('?').unwrap_or((tail, ""));
    let dbname = path.strip_prefix('/').unwrap_or(path);

    let mut parameters = Parameters::new();
    for (key, part) in
        [("user", user), ("password", password), ("host", &host), ("port", &port), ("dbname", dbname)]
    {
        parameters.insert(key.to_owned(), decode(key, part)?);
    }
    let mut after_password = false;
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=').ok_or("expected key=value for each parameter after ?")?;
        let (key, value) = (decode("parameter", key)?, decode("parameter", value)?);
        check_parameter(&key, &value, after_password)?;
        after_password = key == "password";
        parameters.insert(key, value);
    }
    parameters.retain(|_, value| !value.is_empty());
    Ok(parameters)
}

/// As the lists of an entry.
fn split_endpoints(list: &str) -> Result<(String, String), &'static str> {
    let (hosts, ports): (Vec<_>, Vec<_>) = list.split(',').map(split_endpoint).collect::<Result<_, _>>()?;
    let ports = ports.into_iter().map(|port| if port.is_empty() && hosts.len() > 1 { "5432" } else { port });
    Ok((hosts.join(","), ports.collect::<Vec<_>>().join(",")))
}

fn split_endpoint(endpoint: &str) -> Result<(&str, &str), &'static str> {
    const IPV6: &str = "expected an IPv6 address in brackets, as in [::1]:5432";

    let Some(bracketed) = endpoint.strip_prefix('[') else {
        let (host, port) = endpoint.split_once(':').unwrap_or((endpoint, ""));
        return if port.contains(':') { Err(IPV6) } else { Ok((host, port)) };
    };
    match bracketed.split_once(']').ok_or(IPV6)? {
        (host, "") => Ok((host, "")),
        (host, rest) => Ok((host, rest.strip_prefix(':').ok_or(IPV6)?)),
    }
}

fn check_parameter(key: &str, value: &str, after_password: bool) -> Result<(), String> {
    if ENTRY_PARAMETERS.contains(&key)
        || ["user", "password", "dbname"].contains(&key)
        || GLOBAL_PARAMETERS.iter().any(|(known, _)| *known == key)
    {
        return Ok(());
    }
    match SATISFIED_PARAMETERS.iter().find(|(known, _)| *known == key) {
        Some((_, values)) if values.contains(&value) => Ok(()),
        Some((_, values)) => Err(format!("{key}: not supported unless it is {}", values.join(" or "))),
        None if after_password => {
            Err("the parameter after password is not supported; in a password, write & as %26".into())
        }
        None => Err(format!("the parameter {} is not supported", quoted(key))),
    }
}

fn decode(what: &str, part: &str) -> Result<String, String> {
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let decoded = percent_decode_str(part).decode_utf8().ok();
    decoded
        .filter(|text| !text.contains('\0') && part.split('%').skip(1).all(is_escape))
        .map(String::from)
        .ok_or_else(|| format!("{what}: expected percent-encoded UTF-8, with %25 for % itself"))
}
