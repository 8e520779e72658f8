use super::{Account, Budget, Scope};
use crate::ids::PoolId;

/// One account for each pair of database and user, all under the same two maxima.
fn accounts<const N: usize>(per_db: u32, per_user: u32, names: [(&str, &str); N]) -> (Budget, [Account; N]) {
    let (mut budget, mut index) = (Budget::default(), 0);
    let accounts = names.map(|(database, user)| {
        index += 1;
        let limits = [(Scope::Database(database.into()), per_db), (Scope::User(user.into()), per_user)];
        budget.open_account(PoolId { index, generation: 0 }, limits)
    });
    (budget, accounts)
}

#[test]
fn a_limit_of_zero_is_none() {
    let (mut budget, [mut account]) = accounts(0, 0, [("d", "u")]);
    assert!((0..100).all(|_| budget.try_take(&mut account)));
    assert!(!account.is_limited() && budget.is_empty());
}

#[test]
fn a_permit_claims_all_of_its_limits_or_none() {
    let (mut budget, [mut holder, mut refused, mut bystander]) =
        accounts(1, 1, [("a", "u"), ("b", "u"), ("b", "v")]);
    assert!(budget.try_take(&mut holder));
    assert!(!budget.try_take(&mut refused));
    assert!(budget.try_take(&mut bystander));
}

#[test]
fn a_database_and_a_user_of_one_name_are_two_limits() {
    let (mut budget, [mut first, mut second]) = accounts(1, 1, [("x", "u"), ("d", "x")]);
    assert!(budget.try_take(&mut first) && budget.try_take(&mut second));
}

/// The one slot of a database is held by the first pool, and earmarked for the second.
fn earmarked() -> (Budget, [Account; 3]) {
    let (mut budget, [mut victim, mut claimant, other]) =
        accounts(1, 0, [("d", "u"), ("d", "v"), ("d", "w")]);
    assert!(budget.try_take(&mut victim));
    assert!(budget.eviction_helps(&claimant, &victim));
    budget.earmark(&mut claimant, &victim);
    (budget, [victim, claimant, other])
}

#[test]
fn an_earmarked_slot_goes_to_its_claimant_alone_and_only_once_it_is_free() {
    let (mut budget, [mut victim, mut claimant, mut other]) = earmarked();
    assert!(!budget.try_take(&mut claimant));
    budget.give_back(&mut victim);
    assert!(!budget.try_take(&mut victim) && !budget.try_take(&mut other));
    assert!(budget.try_take(&mut claimant));
    budget.give_back(&mut claimant);
    assert!(budget.try_take(&mut other), "an earmark is used once");
}

#[test]
fn a_claimant_with_a_slot_on_its_way_evicts_no_more() {
    let (budget, [victim, claimant, other]) = earmarked();
    assert!(!budget.eviction_helps(&claimant, &victim));
    assert_eq!(budget.possible_victims(&claimant).count(), 0);
    assert_eq!(budget.possible_victims(&other).collect::<Vec<_>>(), [victim.pool]);
}

#[test]
fn an_earmark_made_twice_is_dropped_at_once() {
    let (mut budget, [mut victim, mut claimant, _]) = earmarked();
    budget.earmark(&mut claimant, &victim);
    budget.give_back(&mut victim);
    budget.drop_earmarks(&mut claimant);
    assert!(budget.try_take(&mut victim));
}

#[test]
fn a_closed_account_leaves_nothing_behind() {
    let (mut budget, [mut victim, claimant, mut other]) = earmarked();
    budget.give_back(&mut victim);
    budget.close_account(claimant);
    assert!(budget.try_take(&mut other));
    budget.give_back(&mut other);
    [victim, other].into_iter().for_each(|account| budget.close_account(account));
    assert!(budget.is_empty() && budget.by_scope.is_empty());
}

#[test]
fn a_pool_behind_two_full_limits_needs_a_victim_under_each() {
    let (mut budget, [mut same_db, mut same_user, mut stranger, mut claimant]) =
        accounts(1, 1, [("d", "x"), ("y", "u"), ("z", "z"), ("d", "u")]);
    assert!([&mut same_db, &mut same_user, &mut stranger].into_iter().all(|holder| budget.try_take(holder)));
    assert!(!budget.eviction_helps(&claimant, &stranger) && !budget.eviction_helps(&same_db, &same_db));
    budget.earmark(&mut claimant, &same_db);
    budget.give_back(&mut same_db);
    assert!(!budget.try_take(&mut claimant));
    assert_eq!(budget.possible_victims(&claimant).collect::<Vec<_>>(), [same_user.pool]);
    budget.earmark(&mut claimant, &same_user);
    budget.give_back(&mut same_user);
    assert!(!budget.try_take(&mut same_db) && !budget.try_take(&mut same_user));
    assert!(budget.try_take(&mut claimant));
}

#[test]
fn a_limit_imposed_later_counts_the_permits_held_and_ends_with_its_last_sharer() {
    let (mut budget, [mut ordinary, mut variant]) = accounts(0, 0, [("d", "u"), ("d", "u")]);
    let scope = Scope::DatabaseAndUser("d".into(), "u".into());
    assert!(budget.try_take(&mut ordinary) && budget.try_take(&mut ordinary));
    for _ in 0..2 {
        budget.impose(&mut ordinary, scope.clone(), 3);
        budget.impose(&mut variant, scope.clone(), 3);
    }
    assert!(budget.try_take(&mut variant));
    assert!(!budget.try_take(&mut variant) && !budget.try_take(&mut ordinary));
    assert_eq!(budget.possible_victims(&variant).collect::<Vec<_>>(), [ordinary.pool]);
    budget.lift_if_unshared(&mut ordinary, &scope);
    assert!(ordinary.is_limited());

    budget.give_back(&mut variant);
    budget.close_account(variant);
    budget.lift_if_unshared(&mut ordinary, &scope);
    assert!(!ordinary.is_limited() && budget.is_empty() && !budget.is_in_force(&scope));
}
