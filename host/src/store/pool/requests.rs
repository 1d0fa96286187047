//! The operation behind each request of a host.

use crate::{
    Error, Kind, Result,
    store::{
        db::Counts,
        hosts,
        queue::{Tx, alerts, declarations, permits},
        runs::{fences::Fences, receipts, state, writes},
        schedules,
        types::{Fence, Reply, Request},
        upkeep, workflows,
    },
};

pub(in crate::store) fn execute(tx: &mut Tx, request: &Request) -> Result<Reply> {
    Ok(match request {
        Request::Heartbeat(_) => return Err(Error::failed("a heartbeat is a transaction of its own")),
        Request::Fetch(request) => Reply::Fetch(hosts::fetch::fetch(tx, request)?),
        Request::Write(batch) => {
            receipts::forget(tx, &batch.acknowledged)?;
            Reply::Write(writes::write(tx, &batch.writes)?)
        }
        Request::Read(key) => Reply::Read(state::read(tx, key)?),
        Request::Waiting(queue) => Reply::Waiting(Counts::waiting(tx, queue)?),
        Request::Journals(queries) => Reply::Journals(workflows::journals(tx, queries)?),
        Request::Declare(owner, works, on_dead) => {
            alerts::subscribe(tx, *owner, on_dead.as_deref())?;
            declarations::keep_only(tx, *owner, works)?;
            Reply::Declare(hosts::declare(tx, *owner, works)?)
        }
        Request::Acquire(id, owner, work) => {
            Fences::lock(tx, [Fence::Host(*owner)])?.check(tx, Fence::Host(*owner))?;
            if work.kind == Kind::OneTime {
                hosts::declare(tx, *owner, std::slice::from_ref(work))?;
            }
            Reply::Acquire(permits::acquire(tx, *id, *owner, work)?)
        }
        Request::Tick(ticks) => Reply::Tick(schedules::tick(tx, ticks)?),
        Request::Rescue(rescue) => Reply::Rescue(hosts::rescue::rescue(tx, *rescue)?),
        Request::Sweep(sweep) => Reply::Sweep(upkeep::sweep(tx, *sweep)?),
        Request::Leave(owner, report) => {
            hosts::leave(tx, *owner, report.as_ref())?;
            Reply::Nothing
        }
    })
}
