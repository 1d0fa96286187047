//! The SQL functions under an application's own rights, durations and commits.

use crate::*;

const CALLS: [&str; 9] = [
    "enqueue('q', '1')",
    "enqueue_job('q', '1')",
    "enqueue_job('q', jsonb_build_array(1), '{\"key\": \"k\", \"batch\": \"b\"}')",
    "close_batch('b')",
    "close_batch('c', 'last', jsonb_build_array(1))",
    "start_workflow('flow', 'k')",
    "start_workflow('flow', 'other', json_build_array(1))",
    "signal('flow', 'k', 'go')",
    "signal('flow', 'k', 'go', jsonb_build_array(1))",
];

#[test]
fn a_security_definer_trigger_calls_with_its_owners_rights() {
    let project = on_postgres("");
    sql(
        project.store(),
        "CREATE ROLE shop; CREATE ROLE web LOGIN; CREATE SCHEMA app AUTHORIZATION shop;
         GRANT USAGE ON SCHEMA app, workrole TO shop, web; GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA workrole TO shop;
         SET ROLE shop; CREATE TABLE app.orders (call text); GRANT INSERT ON app.orders TO web;
         CREATE FUNCTION app.on_order() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
             AS $$ BEGIN EXECUTE 'SELECT workrole.' || new.call; RETURN new; END $$;
         CREATE TRIGGER on_order AFTER INSERT ON app.orders FOR EACH ROW EXECUTE FUNCTION app.on_order()",
    );
    let web = project.store().replace("//postgres@", "//web@");
    for call in CALLS {
        sql(&web, &format!("INSERT INTO app.orders VALUES ($call${call}$call$)"));
        let refused = try_sql(&web, &format!("SELECT workrole.{call}")).unwrap_err();
        assert!(refused.contains("42501"), "{call}: {refused}");
    }
    assert_eq!(["q", "flow"].map(|queue| project.jobs(queue).len()), [3, 2]);
}

#[test]
fn a_long_duration_is_taken_in_any_unit() {
    let project = on_postgres("");
    let millis = |time: &Value| time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond();
    let enqueue = |options: Value| {
        try_sql(project.store(), &format!("SELECT id FROM workrole.enqueue_job('q', '1', '{options}')"))
    };
    for (duration, expected) in [
        ("2592000000ms", 2_592_000_000),
        ("30 days", 2_592_000_000),
        ("1s 2592000000 milliseconds", 2_592_001_000),
        ("3000000000s", 3_000_000_000_000),
        ("2007ms", 2007),
    ] {
        for (option, field) in [("delay", "run_at"), ("expires", "expires_at")] {
            let id = enqueue(json!({option: duration, "key": format!("{option} {duration}"), "keep_key": duration}));
            let job = project.job(id.unwrap().parse().unwrap());
            assert_eq!(millis(&job[field]) - millis(&job["created_at"]), expected, "{option}: {duration}");
        }
    }
    for duration in ["9999999999999ms", "101 years", "2592000000"] {
        assert!(enqueue(json!({"delay": duration})).unwrap_err().contains("up to 100 years"), "{duration}");
    }
}

#[test]
fn a_transaction_that_has_called_them_can_commit_in_two_phases() {
    let server = Postgres::start();
    server.crash();
    server.configure("max_prepared_transactions = 2");
    server.resume();
    let project = Project::on(&server.url("postgres"), "[work.q]\nuses = 'fixed'").with_plugin("misbehave");
    let project = project.with_plugin("flows");
    let _host = project.start();
    project.run(&["workflow", "start", "order", "--key", "k"]).ok();
    eventually(|| instance(&project, "order", "k")["state"] == "waiting");

    let calls = CALLS.iter().chain(&["signal('order', 'k', 'paid')"]).map(|call| format!("SELECT workrole.{call};"));
    sql(project.store(), &format!("BEGIN; {} PREPARE TRANSACTION 'order'", String::from_iter(calls)));
    project.wait_state(project.enqueue("q", json!(0)), "done");
    assert_eq!(project.jobs("q").len(), 1);
    sql(project.store(), "COMMIT PREPARED 'order'");
    eventually(|| project.count("q", "done") == 4 && instance(&project, "order", "k")["state"] == "done");
}
