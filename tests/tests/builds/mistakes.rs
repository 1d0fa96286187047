//! Each comment is what the compiler must say of the line below it.

#![cfg(feature = "on")]
#![allow(dead_code)]

use workrole_plugin::prelude::*;

// unknown key `priorty`; did you mean `priority`?
#[work(name = "a", priorty = 1)]
async fn misspelt(_: &Context) {}

// a name is needed
#[work(priority = 1)]
async fn nameless(_: &Context) {}

// "two words" is not a valid name
#[work(name = "two words")]
async fn spaced(_: &Context) {}

// "soon" is not a duration
#[work(name = "b", timeout = "soon")]
async fn vague(_: &Context) {}

// expected a string such as "90s"
#[work(name = "c", timeout = 10)]
async fn unitless(_: &Context) {}

// `priority` is a whole number
#[work(name = "d", priority = "high")]
async fn wordy(_: &Context) {}

// `attempts` is a whole number from 1
#[work(name = "e", attempts = 0)]
async fn hopeless(_: &Context) {}

// `priority` is given twice
#[work(name = "f", priority = 1, priority = 2)]
async fn twice(_: &Context) {}

// `poll` does not apply to a queue work
#[work(name = "g", poll = "1s")]
async fn polled(_: &Context) {}

#[work(name = "h")]
// #[work] goes on a function, or on `impl Work`
struct Misplaced;

struct Unbuildable(u8);

#[work(name = "i")]
// add `#[derive(Default)]` to `Unbuildable`
impl OneTimeWork for Unbuildable {
    async fn run(&self, _: &Context) -> Result<()> {
        Ok(())
    }
}
