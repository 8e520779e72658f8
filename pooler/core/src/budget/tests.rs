use super::{Account, Budget, Claim, Scope};
use crate::ids::PoolId;

fn pool(index: u32) -> PoolId {
    PoolId { index, generation: 0 }
}

fn hosts(names: &[&str], max: u32) -> Vec<(Scope, u32)> {
    names.iter().map(|&name| (Scope::Server(name.into()), max)).collect()
}

/// One account for each pair of database and user, all under the same two maxima.
fn accounts<const N: usize>(per_db: u32, per_user: u32, names: [(&str, &str); N]) -> (Budget, [Account; N]) {
    let (mut budget, mut index) = (Budget::default(), 0);
    let accounts = names.map(|(database, user)| {
        index += 1;
        let limits = vec![(Scope::Database(database.into()), per_db), (Scope::User(user.into()), per_user)];
        budget.open_account(pool(index), limits, hosts(&["h"], 0))
    });
    (budget, accounts)
}

impl Budget {
    fn take(&mut self, account: &mut Account) -> Claim {
        self.try_take(account, 0).expect("there is room")
    }

    fn refuses(&mut self, account: &mut Account) -> bool {
        self.try_take(account, 0).is_none()
    }
}

#[test]
fn a_limit_of_zero_is_none() {
    let (mut budget, [mut account]) = accounts(0, 0, [("d", "u")]);
    assert!((0..100).all(|_| !budget.refuses(&mut account)));
    assert!(!budget.is_limited(&account) && budget.rows().is_empty());
}

#[test]
fn a_permit_claims_all_of_its_limits_or_none() {
    let (mut budget, [mut holder, mut refused, mut bystander]) =
        accounts(1, 1, [("a", "u"), ("b", "u"), ("b", "v")]);
    assert!(!budget.refuses(&mut holder) && budget.refuses(&mut refused) && !budget.refuses(&mut bystander));
}

#[test]
fn a_database_and_a_user_of_one_name_are_two_limits() {
    let (mut budget, [mut first, mut second]) = accounts(1, 1, [("x", "u"), ("d", "x")]);
    assert!(!budget.refuses(&mut first) && !budget.refuses(&mut second));
}

/// The one slot of a database is held by the first pool, and earmarked for the second.
fn earmarked() -> (Budget, Claim, [Account; 3]) {
    let (mut budget, [mut victim, mut claimant, other]) =
        accounts(1, 0, [("d", "u"), ("d", "v"), ("d", "w")]);
    let held = budget.take(&mut victim);
    assert!(budget.eviction_helps(&claimant, victim.pool));
    budget.earmark(&mut claimant, &held);
    (budget, held, [victim, claimant, other])
}

#[test]
fn an_earmarked_slot_goes_to_its_claimant_alone_and_only_once_it_is_free() {
    let (mut budget, held, [mut victim, mut claimant, mut other]) = earmarked();
    assert!(budget.refuses(&mut claimant));
    budget.give_back(held);
    assert!(budget.refuses(&mut victim) && budget.refuses(&mut other));
    let taken = budget.take(&mut claimant);
    budget.give_back(taken);
    assert!(!budget.refuses(&mut other), "an earmark is used once");
}

#[test]
fn a_claimant_with_a_slot_on_its_way_evicts_no_more() {
    let (budget, _held, [victim, claimant, other]) = earmarked();
    assert!(!budget.eviction_helps(&claimant, victim.pool));
    assert_eq!(budget.possible_victims(&claimant).count(), 0);
    assert_eq!(budget.possible_victims(&other).collect::<Vec<_>>(), [victim.pool]);
}

#[test]
fn an_earmark_made_twice_is_dropped_at_once() {
    let (mut budget, held, [mut victim, mut claimant, _]) = earmarked();
    budget.earmark(&mut claimant, &held);
    budget.give_back(held);
    budget.drop_earmarks(&mut claimant);
    assert!(!budget.refuses(&mut victim));
}

#[test]
fn a_closed_account_leaves_nothing_behind() {
    let (mut budget, held, [victim, claimant, mut other]) = earmarked();
    budget.give_back(held);
    budget.close_account(claimant);
    let taken = budget.take(&mut other);
    [victim, other].into_iter().for_each(|account| budget.close_account(account));
    budget.give_back(taken);
    assert!(budget.is_empty() && budget.by_scope.is_empty());
}

#[test]
fn a_pool_behind_two_full_limits_needs_a_victim_under_each() {
    let (mut budget, [mut same_db, mut same_user, mut stranger, mut claimant]) =
        accounts(1, 1, [("d", "x"), ("y", "u"), ("z", "z"), ("d", "u")]);
    let [of_db, of_user, _] = [&mut same_db, &mut same_user, &mut stranger].map(|holder| budget.take(holder));
    assert!(
        !budget.eviction_helps(&claimant, stranger.pool) && !budget.eviction_helps(&same_db, same_db.pool)
    );
    budget.earmark(&mut claimant, &of_db);
    budget.give_back(of_db);
    assert!(budget.refuses(&mut claimant));
    assert_eq!(budget.possible_victims(&claimant).collect::<Vec<_>>(), [same_user.pool]);
    budget.earmark(&mut claimant, &of_user);
    budget.give_back(of_user);
    assert!(budget.refuses(&mut same_db) && budget.refuses(&mut same_user) && !budget.refuses(&mut claimant));
}

#[test]
fn a_pools_size_binds_only_while_a_variant_shares_it() {
    let mut budget = Budget::default();
    let open = |budget: &mut Budget, index| {
        budget.open_account(pool(index), vec![(Scope::Pool("d".into(), "u".into()), 2)], hosts(&["h"], 0))
    };
    let mut ordinary = open(&mut budget, 1);
    assert!(!budget.refuses(&mut ordinary) && !budget.is_limited(&ordinary));
    let mut variant = open(&mut budget, 2);
    let taken = budget.take(&mut variant);
    assert!(budget.refuses(&mut variant) && budget.refuses(&mut ordinary));
    assert_eq!(budget.possible_victims(&variant).collect::<Vec<_>>(), [ordinary.pool]);
    budget.give_back(taken);
    budget.close_account(variant);
    assert!(!budget.is_limited(&ordinary));
}

#[test]
fn a_limit_that_is_set_later_counts_what_is_open_and_sheds_only_the_excess() {
    let (mut budget, [mut account]) = accounts(0, 0, [("d", "u")]);
    let mut held = [(); 3].map(|()| budget.take(&mut account));
    let mut revised =
        budget.open_account(account.pool, vec![(Scope::Database("d".into()), 2)], hosts(&["h"], 0));
    budget.close_account(account);
    assert!(budget.is_overdrawn(&revised));
    budget.begin_leaving(&mut held[0]);
    assert!(!budget.is_overdrawn(&revised) && budget.refuses(&mut revised));
}

#[test]
fn a_pool_with_two_hosts_evicts_only_when_both_are_full() {
    let mut budget = Budget::default();
    let mut single = budget.open_account(pool(1), Vec::new(), hosts(&["a"], 1));
    let mut listed = budget.open_account(pool(2), Vec::new(), hosts(&["a", "b"], 1));
    assert!(!budget.refuses(&mut single));
    assert!(budget.has_room(&listed) && !budget.eviction_helps(&listed, single.pool));
    assert!(budget.try_take(&mut listed, 0).is_none() && budget.try_take(&mut listed, 1).is_some());
    assert!(!budget.has_room(&listed) && budget.eviction_helps(&listed, single.pool));
    assert_eq!(
        budget.bottleneck(&single).map(|(row, _)| (row.setting, row.name)),
        Some(("max_server_connections", "a".into()))
    );
}

#[test]
fn a_recalled_share_is_freed_before_the_reserve_whichever_server_goes() {
    for goes_first in [0, 1] {
        let (mut budget, names) = (Budget::for_fleet(), || ("d".to_owned(), "u".to_owned()));
        let limits = vec![(Scope::Pool(names().0, names().1), 1), (Scope::Reserve(names().0, names().1), 1)];
        let mut account = budget.open_account(pool(1), limits, hosts(&["h"], 0));
        budget.share_fresh(|_| 1);
        account.is_overdue = true;
        let mut claims = vec![budget.take(&mut account), budget.take(&mut account)];
        let recalled =
            budget.limited().map(|(scope, _)| u32::from(matches!(scope, Scope::Reserve(..)))).collect();
        budget.set_shares(recalled);
        assert!(budget.is_overdrawn(&account));

        let mut leaving = claims.remove(goes_first);
        budget.trade_reserve(&mut leaving, &mut claims[0]);
        budget.give_back(leaving);
        assert!(!budget.is_overdrawn(&account) && budget.refuses(&mut account));
    }
}
