//! Logins that need a server before they have a pool.

use super::pair::Pair;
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
