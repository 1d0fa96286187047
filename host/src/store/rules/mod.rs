//! What may start: the works in force, pauses, limits and rates. It only reads, so claims and `why` can both ask it.

pub(crate) mod groups;
pub(crate) mod limits;
pub(crate) mod room;
pub(crate) mod works;
