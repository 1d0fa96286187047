//! What clients do in any number. All of one kind that wait together are made in the round trips of one.

use std::{any::Any, collections::BTreeMap};

use tokio::sync::oneshot;
use workrole_plugin::{
    __private::protocol::workflow::{Signal, Start},
    Enqueued,
};

use super::task::gone;
use crate::{
    Result, WorkInfo,
    store::{
        admin::audit::AuditedAction,
        queue::Tx,
        rules::works,
        types::SentSignal,
        views::instances::{self, Fate},
        workflows,
    },
};

const MOST: usize = 5000;

pub(super) trait Gathers: Sized + Send + 'static {
    type Answer: Send;

    /// Answers each. One that is refused has written nothing.
    fn run(tx: &mut Tx, all: &[Self]) -> Result<Vec<Result<Self::Answer>>>;
}

impl Gathers for Start {
    type Answer = Enqueued;

    fn run(tx: &mut Tx, all: &[Self]) -> Result<Vec<Result<Enqueued>>> {
        workflows::start_each(tx, all)
    }
}

pub(super) struct Sending(pub Signal, pub AuditedAction);

impl Gathers for Sending {
    type Answer = SentSignal;

    fn run(tx: &mut Tx, all: &[Self]) -> Result<Vec<Result<SentSignal>>> {
        let sent = workflows::signal_each(tx, &Vec::from_iter(all.iter().map(|Self(signal, _)| signal)))?;
        let actions = all.iter().zip(&sent).filter(|(_, sent)| sent.is_ok()).map(|(Self(_, action), _)| action);
        AuditedAction::record_all(tx, actions, None)?;
        Ok(sent)
    }
}

pub(super) struct Watching(pub Signal, pub SentSignal);

impl Gathers for Watching {
    type Answer = Fate;

    fn run(tx: &mut Tx, all: &[Self]) -> Result<Vec<Result<Fate>>> {
        let fates = instances::fates(tx, &Vec::from_iter(all.iter().map(|Self(signal, sent)| (signal, *sent))))?;
        Ok(fates.into_iter().map(Ok).collect())
    }
}

/// A name that a caller has used, and may have to be warned of.
pub(super) struct Naming(pub String);

#[derive(Clone)]
pub(crate) enum Named {
    Work(Box<WorkInfo>),
    /// No work has the name, but someone has claimed from that queue.
    Queue,
    /// With the names of all works.
    Unknown(Vec<String>),
}

impl Gathers for Naming {
    type Answer = Named;

    fn run(tx: &mut Tx, all: &[Self]) -> Result<Vec<Result<Named>>> {
        let works = works::named(tx, all.iter().map(|Self(name)| &**name))?;
        let mut named = BTreeMap::from_iter(works.into_iter().map(|(name, work)| (name, Named::Work(work.into()))));
        for Self(name) in all {
            if !named.contains_key(name) {
                named.insert(name.clone(), works::names_unless_known(tx, name)?.map_or(Named::Queue, Named::Unknown));
            }
        }
        Ok(all.iter().map(|Self(name)| Ok(named[name].clone())).collect())
    }
}

/// A [`Gathered`] of any kind.
pub(super) trait Gathering: Any + Send {
    fn run(&mut self, tx: &mut Tx) -> Result<()>;
    /// Takes all that the other has, if it can.
    fn absorb(&mut self, other: &mut dyn Gathering) -> bool;
    /// Takes out two halves, unless there is only one caller.
    fn split(&mut self) -> Option<[Box<dyn Gathering>; 2]>;
    fn finish(self: Box<Self>, committed: Result<()>);
}

pub(super) struct Gathered<T: Gathers> {
    all: Vec<T>,
    callers: Vec<oneshot::Sender<Result<T::Answer>>>,
    answers: Vec<Result<T::Answer>>,
    /// It has been in a task that failed, so it joins no other.
    is_suspect: bool,
}

impl<T: Gathers> Gathered<T> {
    pub fn new(one: T, caller: oneshot::Sender<Result<T::Answer>>) -> Self {
        Self { all: vec![one], callers: vec![caller], answers: Vec::new(), is_suspect: false }
    }

    fn suspects_from(&mut self, place: usize) -> Box<dyn Gathering> {
        let (all, callers) = (self.all.split_off(place), self.callers.split_off(place));
        Box::new(Self { all, callers, answers: Vec::new(), is_suspect: true })
    }
}

impl<T: Gathers> Gathering for Gathered<T> {
    fn run(&mut self, tx: &mut Tx) -> Result<()> {
        self.answers = T::run(tx, &self.all)?;
        Ok(())
    }

    fn absorb(&mut self, other: &mut dyn Gathering) -> bool {
        let Some(other) = (other as &mut dyn Any).downcast_mut::<Self>() else { return false };
        if self.is_suspect || other.is_suspect || self.all.len() >= MOST {
            return false;
        }
        self.all.append(&mut other.all);
        self.callers.append(&mut other.callers);
        true
    }

    fn split(&mut self) -> Option<[Box<dyn Gathering>; 2]> {
        let middle = self.all.len() / 2;
        let second = (middle > 0).then(|| self.suspects_from(middle))?;
        Some([self.suspects_from(0), second])
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        let mut answers = self.answers.into_iter();
        for caller in self.callers {
            _ = caller.send(committed.clone().and_then(|()| answers.next().unwrap_or_else(gone)));
        }
    }
}
