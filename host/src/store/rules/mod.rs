//! What may start: the works in force, pauses, holds, limits and rates. It only reads, so claims and `why` can both ask
//! it.

pub(crate) mod chunks;
pub(in crate::store) mod due;
pub(crate) mod groups;
pub(crate) mod holds;
pub(in crate::store) mod hosts;
pub(crate) mod instances;
pub(crate) mod limits;
pub(crate) mod obstacles;
pub(crate) mod retries;
pub(crate) mod room;
pub(crate) mod works;
