use super::*;

fn fault(text: &str) -> String {
    let error = Config::parse(text).expect_err(text);
    assert_eq!(error.kind(), crate::ErrorKind::Config);
    error.to_string()
}

#[test]
fn every_key_is_read() {
    let config = Config::parse(
        r#"
        store = ":memory:"
        name = "alpha"
        isolation = "none"
        concurrency = 3
        scheduler = "aging"
        lease = "1s"
        grace = "2s"
        store_outage = "3s"
        watchdog = "4s"
        keep_done = "0s"
        keep_dead = "1m 30s"
        keep_workflows = "2 days"

        [work."a.b"]
        uses = "exec"
        enabled = false
        priority = -5
        concurrency = 2
        global_concurrency = 4
        rate = "5/10s"
        timeout = "90s"
        attempts = 7
        backoff = "0s"
        poll = "250ms"
        compensate = "undo"
        schedule = "30 2 * * *"
        timezone = "UTC"
        once_per_store = "v2"
        settings = { command = ["x"], limit = 9007199254740993 }
        "#,
    )
    .unwrap();
    assert!(matches!(config.store, Ok(Location::Memory)));
    assert_eq!((config.name.as_deref(), config.concurrency), (Some("alpha"), 3));
    assert_eq!((config.isolation, config.scheduler), (Isolation::None, SchedulerName::Aging));
    assert_eq!([config.lease, config.grace, config.store_outage, config.watchdog].map(|it| it.as_secs()), [1, 2, 3, 4]);
    assert_eq!([config.keep_done, config.keep_dead, config.keep_workflows].map(|it| it.as_secs()), [0, 90, 2 * DAY]);

    let WorkConfig { place, uses, disabled, options, settings, .. } = &config.works["a.b"];
    assert_eq!((place.as_str(), uses.as_deref(), *disabled), ("workrole.toml:15", Some("exec"), true));
    assert_eq!(options.priority, Some(-5));
    assert_eq!([options.concurrency, options.global_concurrency, options.attempts], [2, 4, 7].map(Some));
    assert_eq!([options.timeout, options.backoff, options.poll], [90_000, 0, 250].map(Some));
    let words = [&options.rate, &options.compensate, &options.schedule, &options.timezone, &options.once_per_store];
    assert_eq!(words.map(Option::as_deref), ["5/10s", "undo", "30 2 * * *", "UTC", "v2"].map(Some));
    assert_eq!(settings.resolve().unwrap().get(), r#"{"command":["x"],"limit":9007199254740993}"#);
}

#[test]
fn a_mistake_gives_its_line_and_the_fix() {
    for (text, line, fix) in [
        ("\nconcurency = 2", 2, "did you mean \"concurrency\"?"),
        ("[works.a]", 1, "did you mean \"work\"?"),
        ("[work.a]\r\n\r\npriorty = 2", 3, "did you mean \"priority\"?"),
        ("[work.a]\nlease = '1s'", 2, "move it above"),
        ("[work.a]\ncommand = ['x']", 2, "go in `settings"),
        ("[work.mail.send]", 1, "in quotes"),
        ("lease = '1h30M'", 1, "`m` for minutes, or `months`"),
        ("store = '~/jobs.db'", 1, "write the folder out"),
        ("store = 'host=db dbname=app'", 1, "postgres://"),
        ("[work]\npriority = 1", 2, "[work.send-mail]"),
        ("[[work]]", 1, "[work.send-mail]"),
        ("[work.'a b']", 1, "not a valid name"),
        ("concurrency = 0", 1, "from 1 to 10000"),
        ("concurrency = 1.5", 1, "whole number"),
        ("concurrency = [1]", 1, "one value"),
        ("lease = 30", 1, "\"90s\""),
        ("lease = '100ms'", 1, "at least 500ms"),
        ("grace = '1000 years'", 1, "100 years"),
        ("scheduler = 'fair'", 1, "\"weighted\""),
        ("store = ''", 1, "empty"),
        ("[work.a]\npriority = 2147483648", 2, "2147483647"),
        ("[work.a]\nattempts = 0", 2, "from 1"),
        ("[work.a]\ntimeout = '0s'", 2, "at least 1ms"),
        ("[work.a]\nrate = 'fast'", 2, "100/min"),
        ("[work.a]\nschedule = '61 * * * *'", 2, "cron"),
        ("[work.a]\ntimezone = 'Mars/Base'", 2, "IANA"),
        ("[work.a]\nenabled = 'no'", 2, "\"false\""),
        ("[work.a]\nsettings = 1", 2, "expected a table"),
        ("\nlease =\u{a0}'1s'", 2, "no-break"),
        ("lease = “1s”", 1, "curly quotes"),
        (r#"store = "C:\data\jobs.db""#, 1, "single quotes"),
        ("name = 'a'\nname = 'b'", 2, "duplicate"),
    ] {
        let fault = fault(text);
        assert!(fault.starts_with(&format!("workrole.toml:{line}: ")) && fault.contains(fix), "{text}: {fault}");
    }
}

#[test]
fn words_are_read_in_any_letter_case() {
    let text = "scheduler = 'WEIGHTED'\nisolation = 'None'\ngrace = '2 Days'\nstore = 'POSTGRES://db'\n\
                work.a = { enabled = 'FALSE', rate = '5/MIN' }";
    let config = Config::parse(text).unwrap();
    assert_eq!((config.scheduler, config.isolation), (SchedulerName::Weighted, Isolation::None));
    assert_eq!((config.grace.as_secs(), config.works["a"].disabled), (2 * DAY, true));
    assert!(matches!(config.store, Ok(Location::Postgres { .. })));
}

#[test]
fn deep_nesting_is_refused() {
    fault(&format!("[work.a.settings]\nb = {}{}", "[".repeat(100_000), "]".repeat(100_000)));
    fault(&format!("[work.a.settings{}]", ".b".repeat(100_000)));
}

#[test]
fn passwords_are_never_shown() {
    for text in [
        "store = 'postgres://a:hunter2@db",
        "store = postgres://a:hunter2@db",
        "store = 'x://a:hunter2@db'",
        "store = 'host=db password=hunter2'",
        "store = 'postgres:/a:hunter2@db'",
    ] {
        assert!(!fault(text).contains("hunter2"), "{text}");
    }
    let config = Config::parse("store = 'postgres://a:hunter2@db'\nwork.a.settings.password = 'hunter2'").unwrap();
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn settings_are_read_from_the_environment_only_when_resolved() {
    let text = "work.set.settings.list = [{ env = 'CARGO_MANIFEST_DIR' }]\nwork.unset.settings.a = { env = 'NOT_SET' }";
    let (works, secret) = (Config::parse(text).unwrap().works, std::env::var("CARGO_MANIFEST_DIR").unwrap());
    let set = &works["set"].settings;
    assert_eq!(set.resolve().unwrap().get(), serde_json::json!({"list": [secret]}).to_string());
    assert_eq!(super::redact(&format!("bad value {secret:?}")), "bad value \"***\"");
    assert!(works["unset"].settings.resolve().unwrap_err().contains("NOT_SET"));
}

#[test]
fn paths_start_at_the_files_folder_in_any_encoding() {
    let folder = tempfile::tempdir().unwrap();
    let (file, text) = (folder.path().join("host.toml"), "\u{feff}store = 'data/é.db'\r\nplugins = ['a', 'b']\r\n");
    for bytes in [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        std::fs::write(&file, bytes).unwrap();
        let config = Config::load(&file).unwrap();
        assert!(config.store.clone().unwrap() == Location::File(folder.path().join("data/é.db")));
        assert_eq!(config.plugin_folders(), ["a", "b"].map(|name| folder.path().join(name)));
        assert!(config.check().unwrap_err().to_string().contains("is not a folder"));
    }
    std::fs::write(&file, "").unwrap();
    let config = Config::load(&file).unwrap();
    assert_eq!(config.plugin_folders(), [folder.path().join("plugins")]);
    config.check().expect("the default folder need not exist");
}

#[test]
fn the_builder_is_held_to_the_same_rules() {
    let config = Config::default;
    for bad in [config().concurrency(0), config().lease(Duration::ZERO), config().name("a\nb")] {
        assert_eq!(bad.check().unwrap_err().kind(), crate::ErrorKind::Config);
    }
    assert!(config().store("redis://db").store.is_err());
    assert!(config().store("redis://db").store("jobs.db").store.is_ok());
}

#[test]
fn a_program_has_time_for_heavy_imports_however_it_is_given() {
    let config = Config::parse("plugin.listed.command = ['x']").unwrap().with_code(&["given.py".into()], &[]).unwrap();
    assert_eq!(Vec::from_iter(config.programs.values().map(|program| program.start_timeout.as_secs())), [60, 60]);
}
