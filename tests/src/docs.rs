//! Makes the Rust examples of the manual into doctests. `scripts/check-manual` runs those of the other languages.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    batches: "docs/batches.md",
    branches: "docs/branches.md",
    calls: "docs/calls.md",
    chunks: "docs/chunks.md",
    encryption: "docs/encryption.md",
    errors: "docs/errors.md",
    follow_ups: "docs/follow-ups.md",
    groups: "docs/groups.md",
    guide: "docs/guide.md",
    holds: "docs/holds.md",
    jobs: "docs/jobs.md",
    keys: "docs/keys.md",
    monitoring: "docs/monitoring.md",
    polling: "docs/polling.md",
    priorities: "docs/priorities.md",
    deploy: "docs/recipes/deploy.md",
    exactly_once: "docs/recipes/exactly-once.md",
    rate_limited_api: "docs/recipes/rate-limited-api.md",
    rust: "docs/rust.md",
    schedules: "docs/schedules.md",
    steps: "docs/steps.md",
    streams: "docs/streams.md",
    testing: "docs/testing.md",
    versioning: "docs/versioning.md",
    workflows: "docs/workflows.md",
    works: "docs/works.md",
}
