//! Holds of works and of groups.

use super::*;

on_both_stores!(
    a_held_group_waits_alone_until_its_hold_ends_or_is_lifted,
    a_held_work_is_told_to_hosts_and_kept_from_claimers,
    a_hold_that_a_fast_clock_has_timed_begins_again,
    a_fetch_tells_which_of_the_given_groups_are_held_or_paused,
);

fn hold(store: &Fixture, group: Option<&str>, delay: i64) {
    let hold = NewHold { work: "q".into(), group: group.map(String::from), delay };
    assert_eq!(store.write(vec![Write::Hold(hold)]), [Ok(Vec::new())]);
}

fn a_held_group_waits_alone_until_its_hold_ends_or_is_lifted(store: &Fixture) {
    let ids = ["a", "b", "c"].map(|group| store.submit(new(group).group(group)).0);
    for (group, delay) in [("a", 120_000), ("a", 1), ("b", LEASE)] {
        hold(store, Some(group), delay);
    }
    assert_eq!([store.next(9), store.next(9)], ["c", ""]);
    assert!(store.promote().is_empty(), "a held group costs a claim nothing");
    let groups = block_on(store.client().groups("q", 9)).unwrap();
    assert_eq!((groups.total_held, store.status().queues[0].held_groups), (2, 2));
    assert!(groups.held[0].held_until.is_some() && groups.held[0].held_until == store.job(ids[0]).held_until);

    store.advance(120_000);
    store.promote();
    assert_eq!(store.next(9), "a");
    assert_eq!(["a", "b"].map(|group| block_on(store.client().resume_group("q", group)).unwrap()), [false, true]);
    assert_eq!(store.next(9), "b");
}

fn a_held_work_is_told_to_hosts_and_kept_from_claimers(store: &Fixture) {
    store.submit(new("a"));
    let claim =
        |owner| store.ok(move |tx| Ok((remote::is_due(tx, "q")?, remote::claim(tx, &[owner], "q", LEASE)?.len())));
    hold(store, None, 120_000);
    let reply = store.fetch(FetchRequest::default());
    assert!(reply.paused.covers("q") && reply.next_due == store.status().queues[0].held_until.map(|at| at.0));
    assert_eq!(claim(5), (false, 0));

    store.advance(120_000);
    assert!(!store.fetch(FetchRequest::default()).paused.covers("q"));
    reply!(store, Sweep, Sweep::default());
    assert!(store.rows("SELECT 1 FROM holds").is_empty());
    hold(store, None, LEASE);
    assert!(block_on(store.client().set_paused(Some("q"), false)).unwrap().changed);
    assert_eq!(claim(6), (true, 1));
}

fn a_hold_that_a_fast_clock_has_timed_begins_again(store: &Fixture) {
    store.advance(24 * LEASE);
    hold(store, None, LEASE);
    store.advance(-24 * LEASE);
    reply!(store, Sweep, Sweep::default());
    let status = store.ok(|tx| Ok((tx.now, crate::store::rules::holds::end_for_job(tx, "q", None)?)));
    assert!(matches!(status, (now, Some(end)) if end > now && end <= now + LEASE), "{status:?}");
}

fn a_fetch_tells_which_of_the_given_groups_are_held_or_paused(store: &Fixture) {
    for (group, delay) in [("held", 2 * LEASE), ("over", LEASE), ("unasked", 2 * LEASE)] {
        hold(store, Some(group), delay);
    }
    block_on(store.client().pause_group("q", "paused")).unwrap();
    store.advance(LEASE);
    let in_queue = |group: &str| ("q".into(), group.to_owned());
    let groups_to_check = ["free", "held", "over", "paused"].map(in_queue).into();
    let reply = store.fetch(FetchRequest { groups_to_check, ..FetchRequest::default() });
    assert_eq!(reply.held_groups, ["held", "paused"].map(in_queue).into());
}
