//! Passwords checked by binding to an LDAP directory, on a connection for each login.

mod connection;
mod trust;

use std::cell::Cell;
use std::collections::HashMap;
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use ldap3::{Ldap, LdapResult, Scope, SearchEntry, SearchOptions, SearchResult, dn_escape, ldap_escape};
use pgshoal_core::config::{LdapMode, LdapOptions, LdapScope, Secret};

/// For all that one login asks of one server, from looking up its name to the last bind.
const SERVER_TIME_MAX: Duration = Duration::from_secs(5);
/// For how long a server that has failed is tried after the others.
const DISFAVOUR: Duration = Duration::from_secs(30);

const SUCCESS: u32 = 0;
const SIZE_LIMIT_EXCEEDED: u32 = 4;
const INVALID_CREDENTIALS: u32 = 49;
/// The results of a bind that say nothing about its user: protocolError, authMethodNotSupported,
/// strongerAuthRequired, confidentialityRequired, busy and unavailable.
const SERVER_FAULTS: [u32; 6] = [2, 7, 8, 13, 51, 52];

type Server = (String, u16);
type Asked<T> = Result<T, Box<dyn Error>>;

thread_local! {
    /// ldap3 panics on a malformed answer.
    pub(super) static IS_ASKING: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub(super) struct Directories {
    failed_at: Mutex<HashMap<Server, Instant>>,
}

impl Directories {
    pub(super) fn check(&self, options: &LdapOptions, user: &str, password: &[u8]) -> Result<bool, String> {
        // A bind without a password is anonymous, and succeeds.
        let Some(password) = str::from_utf8(password).ok().filter(|password| !password.is_empty()) else {
            return Ok(false);
        };
        let mut failures = Vec::new();
        for server @ (host, port) in self.in_turn(&options.servers) {
            let log_in = async |ldap: &mut Ldap| log_in(ldap, &options.mode, user, password).await;
            match run(connection::ask(host, *port, options.security, log_in)) {
                Ok(is_right) => {
                    failures.iter().for_each(|failure| tracing::warn!("LDAP: {failure}"));
                    return Ok(is_right);
                }
                Err(error) => {
                    self.failed_at().insert(server.clone(), Instant::now());
                    failures.push(format!("server {host} port {port}: {error}"));
                }
            }
        }
        Err(failures.join("; "))
    }

    fn in_turn<'a>(&self, servers: &'a [Server]) -> Vec<&'a Server> {
        let mut failed_at = self.failed_at();
        failed_at.retain(|_, at| at.elapsed() < DISFAVOUR);
        let mut servers: Vec<_> = servers.iter().collect();
        servers.sort_by_key(|&server| failed_at.get(server));
        servers
    }

    fn failed_at(&self) -> MutexGuard<'_, HashMap<Server, Instant>> {
        self.failed_at.lock().expect("a panic ends the process")
    }
}

fn run(asking: impl Future<Output = Asked<bool>>) -> Asked<bool> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let in_time = async { tokio::time::timeout(SERVER_TIME_MAX, asking).await };
    IS_ASKING.set(true);
    let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(in_time)));
    IS_ASKING.set(false);
    // The look-up of a name may still be running.
    runtime.shutdown_background();
    outcome
        .map_err(|_| "its answer is malformed")?
        .map_err(|_| format!("no answer in {SERVER_TIME_MAX:?}"))?
}

async fn log_in(ldap: &mut Ldap, mode: &LdapMode, user: &str, password: &str) -> Asked<bool> {
    let name = match mode {
        LdapMode::SimpleBind { prefix, suffix } => Some(format!("{prefix}{}{suffix}", dn_escape(user))),
        LdapMode::SearchBind { base_dn, bind, filter, scope } => {
            if let Some((searcher, Secret::Plain(password))) = bind {
                expect_success("the bind as ldapbinddn", &ldap.simple_bind(searcher, password).await?)?;
            }
            find(ldap, base_dn, *scope, filter, user).await?
        }
    };
    // Some servers take a bind without a name as anonymous, whatever its password.
    let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(false) };
    let result = ldap.simple_bind(&name, password).await?;
    let is_right = match result.rc {
        SUCCESS => true,
        INVALID_CREDENTIALS => false,
        code if SERVER_FAULTS.contains(&code) => return Err(describe("the bind", &result).into()),
        _ => {
            tracing::warn!(user, "LDAP: {}", describe("the bind", &result));
            false
        }
    };
    // The verdict stands even if the server has gone.
    drop(ldap.unbind().await);
    Ok(is_right)
}

/// The name of the user's entry, if there is exactly one. Referrals are not followed.
async fn find(
    ldap: &mut Ldap,
    base: &str,
    scope: LdapScope,
    filter: &str,
    user: &str,
) -> Asked<Option<String>> {
    const NO_ATTRIBUTES: [&str; 1] = ["1.1"];
    let scope = match scope {
        LdapScope::Base => Scope::Base,
        LdapScope::One => Scope::OneLevel,
        LdapScope::Sub => Scope::Subtree,
    };
    let filter = filter.replace("$username", &ldap_escape(user));
    let ldap = ldap.with_search_options(SearchOptions::new().sizelimit(2));
    let SearchResult(mut entries, result) = ldap.search(base, scope, &filter, NO_ATTRIBUTES).await?;
    if entries.len() > 1 || result.rc == SIZE_LIMIT_EXCEEDED {
        tracing::warn!(user, "LDAP: the search found more than one entry");
        return Ok(None);
    }
    expect_success("the search", &result)?;
    Ok(entries.pop().map(|entry| SearchEntry::construct(entry).dn))
}

fn expect_success(request: &str, result: &LdapResult) -> Result<(), String> {
    if result.rc == SUCCESS { Ok(()) } else { Err(describe(request, result)) }
}

/// Without the server's own words, which may quote the request.
fn describe(request: &str, result: &LdapResult) -> String {
    let bare = LdapResult {
        rc: result.rc,
        matched: String::new(),
        text: String::new(),
        refs: vec![],
        ctrls: vec![],
    };
    let text = bare.to_string();
    format!("{request} failed with {}", text.split(',').next().unwrap_or_default())
}
