//! Which pools are remembered after they have gone.

use super::*;
use crate::census::Stats;
use crate::config::{Config, Database};
use crate::node::book::Book;

#[test]
fn the_names_in_a_login_that_failed_are_not_remembered() {
    let databases = [("*".into(), Database::default())].into();
    let config = Config { databases, auth_user: "finder".into(), ..Config::default() };
    let (lookup, _) = config.lookup_for("guess").unwrap();
    let mut book = Book::default();
    for route in
        [lookup, config.proof_route("shop", "stranger").unwrap(), config.route("shop", "ann").unwrap()]
    {
        book.enter(at(0), &route, Some(&Stats::default()), false);
    }
    assert_eq!(book.databases().collect::<Vec<_>>(), ["shop"]);
    assert_eq!(book.pools().collect::<Vec<_>>(), [("shop", "ann")]);
}
