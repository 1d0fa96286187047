//! Sending signals, any number at once.

use std::collections::{BTreeMap, BTreeSet};

use workrole_plugin::__private::protocol::workflow::{Signal, Start};

use super::instance::{self, LockedInstance};
use crate::{
    Result,
    store::{
        db::{no_such_instance, params, sql},
        history::{BYTES, Entry, event},
        queue::Tx,
        types::SentSignal,
        with_refusals,
    },
};

/// The most signals that an instance keeps for waits that have not come.
const INBOX: usize = 1000;

/// A workflow's name, and a key.
type Address = (String, String);

fn address(signal: &Signal) -> Address {
    (signal.workflow.clone(), signal.key.clone())
}

/// The signals that no wait has taken.
#[derive(Clone, Copy, Default)]
struct InboxSize {
    signals: usize,
    bytes: usize,
}

/// Decides whether instances take signals. It locks their rows once, for many writes.
pub(in crate::store) struct SignalChecker {
    flows: BTreeMap<Address, LockedInstance>,
    /// Also of those that an earlier write starts.
    kept: BTreeMap<Address, InboxSize>,
}

impl SignalChecker {
    pub fn lock<'a>(tx: &mut Tx, signals: impl Iterator<Item = &'a Signal>) -> Result<Self> {
        let flows = lock_flows(tx, signals)?;
        let sql = sql!(
            "SELECT count(*) AS signals, CAST(coalesce(sum(octet_length(data)), 0) AS BIGINT) AS bytes
             FROM inbox WHERE workflow = $1 AND is_answer = 0"
        );
        let kept = tx.query_each(sql, flows.values().map(|flow| params![flow.id]), |row| {
            Ok(InboxSize { signals: row.get("signals")?, bytes: row.get("bytes")? })
        })?;
        Ok(Self { kept: flows.keys().cloned().zip(kept).collect(), flows })
    }

    /// `starts` are those of the same write.
    pub fn check(&self, signals: &[Signal], starts: &[Start]) -> Result<()> {
        let mut sent = BTreeMap::<Address, InboxSize>::new();
        count(&mut sent, signals);
        for (address, sent) in &sent {
            let (name, key) = address;
            let Some(flow) = self.flows.get(address) else {
                if self.kept.contains_key(address) || starts.iter().any(|it| (&it.job.queue, &it.key) == (name, key)) {
                    continue;
                }
                return Err(no_such_instance(name, key));
            };
            if flow.ending.is_some() {
                return Err(flow.refusal("it takes no more signals"));
            }
            let kept = self.kept[address];
            if kept.signals + sent.signals > INBOX || kept.bytes + sent.bytes > BYTES {
                return Err(flow.refusal("it holds its limit of 1,000 signals or 32 MiB that no wait has taken"));
            }
        }
        Ok(())
    }

    /// Notes a write that has passed every check.
    pub fn add(&mut self, signals: &[Signal], starts: &[Start]) {
        count(&mut self.kept, signals);
        for start in starts {
            self.kept.entry((start.job.queue.clone(), start.key.clone())).or_default();
        }
    }
}

fn count(kept: &mut BTreeMap<Address, InboxSize>, signals: &[Signal]) {
    for signal in signals {
        let kept = kept.entry(address(signal)).or_default();
        kept.signals += 1;
        kept.bytes += signal.data.get().len();
    }
}

fn lock_flows<'a>(tx: &mut Tx, signals: impl Iterator<Item = &'a Signal>) -> Result<BTreeMap<Address, LockedInstance>> {
    let addresses = BTreeSet::from_iter(signals.map(|signal| (&*signal.workflow, &*signal.key)));
    let flows = LockedInstance::by_keys(tx, addresses)?;
    Ok(flows.into_iter().map(|flow| ((flow.name.clone(), flow.key.clone()), flow)).collect())
}

/// Sends those that are not refused.
pub(in crate::store) fn signal_each(tx: &mut Tx, signals: &[&Signal]) -> Result<Vec<Result<SentSignal>>> {
    let mut locked = SignalChecker::lock(tx, signals.iter().copied())?;
    let checks = Vec::from_iter(signals.iter().map(|signal| -> Result<()> {
        let signal = std::slice::from_ref(*signal);
        locked.check(signal, &[])?;
        locked.add(signal, &[]);
        Ok(())
    }));
    let allowed = signals.iter().zip(&checks).filter(|(_, checked)| checked.is_ok()).map(|(signal, _)| *signal);
    let sent = deliver_signals(tx, &Vec::from_iter(allowed))?;
    Ok(with_refusals(checks, sent))
}

/// They have passed the check. Their instances are read anew, since the same commit may have started or changed them.
pub(in crate::store) fn deliver_signals(tx: &mut Tx, signals: &[&Signal]) -> Result<Vec<SentSignal>> {
    let mut flows = lock_flows(tx, signals.iter().copied())?;
    let mut sent = Vec::with_capacity(signals.len());
    for signal in signals {
        let Signal { workflow, key, name, data } = signal;
        let flow = flows.get_mut(&address(signal)).ok_or_else(|| no_such_instance(workflow, key))?;
        let entry = Entry { data: Some(data.get().into()), ..Entry::new(event::SIGNALLED, Some(name)) };
        flow.record(tx.now, &entry, false, None);
        flow.deliver_signal(tx, name, data.get());
        sent.push(SentSignal { instance: flow.id, number: flow.received, entry: flow.entries, at: tx.now });
    }
    instance::store_all(tx, flows.values_mut())?;
    Ok(sent)
}
