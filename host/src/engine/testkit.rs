//! What the components' tests and the simulator make their inputs from.

use std::{path::Path, sync::Arc, time::Instant};

use serde_json::{Value, json};

use super::types::{Code, EngineContext, Event};
use crate::{
    Config, Json,
    plugins::{Catalog, Spec},
    store::types::{Claim, Claimed},
};

pub fn cx() -> EngineContext {
    let mut cx = EngineContext::new(Instant::now(), 1);
    cx.owner = 7;
    cx
}

/// A library. Each work is its name, its kind and its options.
pub fn code(isolated: bool, works: &[(&str, &str, Value)]) -> Code {
    let meta = |(name, kind, options): &(&str, &str, Value)| {
        serde_json::from_value(json!({"name": name, "kind": kind, "template": false, "options": options})).unwrap()
    };
    let file = isolated.then_some(Path::new("plugin.so"));
    Code { catalog: Catalog::new(&Config::default(), file, works.iter().map(meta).collect()).unwrap(), isolated }
}

pub fn spec(name: &str, kind: &str, options: Value) -> Arc<Spec> {
    code(true, &[(name, kind, options)]).catalog.works.remove(0)
}

pub fn job(id: i64) -> Claimed {
    Claimed { claim: Claim { id, token: 1, ..Claim::default() }, payload: "null".into(), ..Claimed::default() }
}

pub fn raw(value: impl ToString) -> Box<serde_json::value::RawValue> {
    Json::parse(&value.to_string()).unwrap().0
}

/// Takes all events, and gives what `$value` makes of those that match.
macro_rules! events {
    ($cx:expr, $pattern:pat $(if $guard:expr)? => $value:expr) => {
        crate::engine::testkit::drain(&mut $cx)
            .filter_map(|event| match event {
                $pattern $(if $guard)? => Some($value),
                _ => None,
            })
            .collect::<Vec<_>>()
    };
}
pub(super) use events;

pub fn drain(cx: &mut EngineContext) -> impl Iterator<Item = Event> + use<> {
    std::mem::take(&mut cx.events).into_iter()
}
