//! Code that changes under an instance that waits, and forks.

use workrole::{ErrorKind, InstanceState};
use workrole_tests::json;

use super::*;

/// Its code is the words in the state `code`. Each is a step, but for `?signal`, `new=was`, `+patched` and `(a,b)`.
#[workflow(name = "scripted")]
async fn scripted(flow: &Workflow, (): ()) -> Result<()> {
    for word in flow.context().state::<String>("code").await?.value.unwrap_or_default().split(' ') {
        match word.strip_prefix('(').and_then(|set| set.strip_suffix(')')) {
            Some(set) => _ = flow.all("set", Vec::from_iter(set.split(',').map(|it| branch(say(flow, it))))).await?,
            None => say(flow, word).await?,
        }
    }
    Ok(())
}

async fn say(flow: &Workflow, word: &str) -> Result<()> {
    let (name, was) = word.split_once('=').unwrap_or((word, word.trim_start_matches(['?', '+'])));
    match name.split_at(1) {
        ("?", name) => flow.signal(name).was(was).await,
        ("+", name) if flow.patched(name).await => act(flow, name).await,
        ("+", _) => Ok(()),
        _ => flow.step(name, effect(flow.context(), name)).was(was).await,
    }
}

async fn deploy(host: &TestHost, code: &str) -> Result<()> {
    Ok(host.client().write_state(StateWrite::record("code", code)).await?)
}

/// Runs `old` up to its wait, and `new` from there. Gives the instance, and the steps that `new` has run.
async fn change(old: &str, new: &str) -> Result<(Instance, String)> {
    let host = TestHost::new().await?;
    deploy(&host, old).await?;
    assert_eq!(host.start("scripted", "k", &()).await?.state, InstanceState::Waiting);
    let before = ran(&host).await?.len();
    deploy(&host, new).await?;
    let instance = host.signal("scripted", "k", "go", &()).await?;
    Ok((instance, ran(&host).await?[before..].join(" ")))
}

#[tokio::test]
async fn a_change_that_the_history_rules_out_parks_before_any_effect() -> Result<()> {
    for (old, new, why) in [
        ("a b ?go z", "a c ?go z", r#"it expected "b", and met "c""#),
        ("a b ?go z", "a x b ?go z", r#"it expected "b", and met "x""#),
        ("a b ?go z", "a b x ?go z", r#"it expected "go", and met "x""#),
        ("a send ?go z", "a send send ?go z", r#"it expected "go", and met "send#2""#),
        ("a b ?go z", "b a ?go z", r#""a" was saved before "b""#),
        ("a ?go z", "a z", r#"it expected "go", and met "z""#),
        ("(a,b) ?go z", "(a,c) ?go z", r#"it expected "set/1/b", and met "set/1/c""#),
        ("(a,b) ?go z", "(a,b,c) ?go z", r#"it expected "go", and met "set/2/c""#),
        ("(a,?go) z", "(a) z", r#"it expected "set/1/go", and met "z""#),
        ("a ?go z", "(x,y) a ?go z", r#"it expected "a", and met "set/0/x""#),
    ] {
        let (instance, effects) = change(old, new).await?;
        assert_error(&instance, "parked", why);
        assert_eq!(effects, "", "{new}");
    }
    let parked = change("a ?go", "b ?go").await?.0.history.pop().unwrap().data.unwrap();
    assert_eq!(parked.decode::<Value>()?, json!({"expected": "a", "met": "b"}));
    Ok(())
}

#[tokio::test]
async fn a_removed_step_and_a_marked_change_go_through() -> Result<()> {
    for (old, new, expected) in [
        ("a b ?go z", "a ?go y z", "y z"),
        ("a b ?go z", "a c=b ?go z", "z"),
        ("a a ?go a", "b=a b=a ?go b=a", "b"),
        ("send send ?go", "first=send send ?go z", "z"),
        ("a ?old z", "a ?go=old z", "z"),
        ("a ?go z", "+x a ?go +x +y z", "y z"),
        ("+x a ?go z", "x a ?go z", "z"),
        ("(a,b) ?go z", "(a,c=b) ?go z", "z"),
    ] {
        let (instance, effects) = change(old, new).await?;
        assert_eq!((instance.state, &*effects), (InstanceState::Done, expected), "{new}: {:?}", instance.error);
    }
    Ok(())
}

#[tokio::test]
async fn a_retry_with_renamed_code_is_not_silent_either() -> Result<()> {
    let host = TestHost::new().await?;
    deploy(&host, "a b").await?;
    set_broken(&host, "b", true).await?;
    host.start("scripted", "k", &()).await?;
    deploy(&host, "c b").await?;
    host.client().retry_workflow("scripted", "k").await?;
    host.run_until_idle().await?;
    assert_error(&host.workflow("scripted", "k").await?, "parked", r#"it expected "a", and met "c""#);
    Ok(())
}

#[tokio::test]
async fn a_fork_runs_again_from_its_step_and_leaves_the_first_alone() -> Result<()> {
    let host = TestHost::new().await?;
    deploy(&host, "+a ?go (b,c) d").await?;
    host.start("scripted", "k", &()).await?;
    let first = host.signal("scripted", "k", "go", &()).await?;
    set_broken(&host, "d", true).await?;
    host.client().fork_workflow("scripted", "k", "set", "copy").await?;
    host.run_until_idle().await?;
    assert_error(&host.workflow("scripted", "copy").await?, "failed", "d is broken");
    let mut effects = ran(&host).await?;
    effects.sort();
    assert_eq!(effects, ["a", "b", "b", "c", "c", "d", "d"], "the first instance's step must not be undone");
    assert_eq!(story(&host.workflow("scripted", "k").await?), story(&first));

    let fork = async |from, key| host.client().fork_workflow("scripted", "k", from, key).await.unwrap_err().kind();
    let refusals = [fork("nowhere", "other").await, fork("d", "copy").await, fork("d", "").await];
    assert_eq!(refusals, [ErrorKind::NotFound, ErrorKind::Conflict, ErrorKind::Invalid]);
    Ok(())
}
