//! Logins that need a server before they have a pool.

use super::pair::{MS, Pair};
use crate::postgres::Statement::Echo;
use crate::postgres::{AUTH_QUERY, Auth, Options, Password, User};

#[test]
fn a_look_up_gives_the_last_slot_at_once_to_the_client_that_it_found() {
    let users = vec![User { password: Password::Null, ..User::new("postgres", Auth::Trust) }];
    let settings =
        format!("auth_type = trust\nauth_user = postgres\nauth_query = {AUTH_QUERY}\nmax_db_connections = 1");
    let mut pair = Pair::with_postgres(1, &settings, Options { users, ..Options::default() });
    let client = pair.log_in(0);
    assert_eq!(pair.ask(client, &[Echo]), "TDCZ");
    assert_eq!(pair.logins().len(), 2);
}

#[test]
fn a_login_that_takes_longer_than_client_lifetime_still_gets_its_time() {
    let postgres = Options { login_delay: 140 * MS..141 * MS, ..Options::default() };
    let mut pair = Pair::with_postgres(1, "client_lifetime = 0.1", postgres);
    let client = pair.log_in_as(0, "postgres");
    assert_eq!(pair.ask(client, &[Echo]), "TDCZ");
    pair.run_for(100 * MS);
    assert_eq!(pair.heard(client), "E(57P01).");
}
