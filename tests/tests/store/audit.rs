//! The audit trail never fails the change that it records.

use crate::*;

#[test]
fn changes_at_the_same_moment_each_get_an_entry() {
    let project = on_postgres("");
    let sites = [(); 4].map(|()| Site::start(&project));
    std::thread::scope(|scope| {
        for sender in 0..16 {
            let site = &sites[sender % sites.len()];
            scope.spawn(move || {
                for verb in ["pause", "resume"].repeat(30) {
                    site.post(verb, json!({"work": format!("queue-{sender}")})).json(200);
                }
            });
        }
    });
    let ids = sites[0].ids("audit?limit=1000");
    assert_eq!(ids.len(), 16 * 60);
    assert!(ids.is_sorted_by(|newer, older| newer > older));
}
