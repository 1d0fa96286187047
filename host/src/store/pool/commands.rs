//! What clients do in any number. All of one kind that wait together are made in the round trips of one.

use std::{any::Any, collections::BTreeMap};

use tokio::sync::oneshot;
use workrole_plugin::{
    __private::protocol::workflow::{Signal, Start},
    Enqueued,
};

use super::operation::gone;
use crate::{
    Result, WorkInfo,
    store::{
        admin::audit::AuditedAction,
        queue::Tx,
        rules::works,
        types::SentSignal,
        views::signals::{self, Fate},
        workflows,
    },
};

const MOST: usize = 5000;

pub(super) trait Command: Sized + Send + 'static {
    type Answer: Send;

    /// Answers each. One that is refused has written nothing.
    fn run(tx: &mut Tx, all: &[Self]) -> Result<Vec<Result<Self::Answer>>>;
}

impl Command for Start {
    type Answer = Enqueued;

    fn run(tx: &mut Tx, all: &[Self]) -> Result<Vec<Result<Enqueued>>> {
        workflows::start_each(tx, all)
    }
}

pub(super) struct SendSignal(pub Signal, pub AuditedAction);

impl Command for SendSignal {
    type Answer = SentSignal;

    fn run(tx: &mut Tx, all: &[Self]) -> Result<Vec<Result<SentSignal>>> {
        let sent = workflows::signal_each(tx, &Vec::from_iter(all.iter().map(|Self(signal, _)| signal)))?;
        let actions = all.iter().zip(&sent).filter(|(_, sent)| sent.is_ok()).map(|(Self(_, action), _)| action);
        AuditedAction::record_all(tx, actions, None)?;
        Ok(sent)
    }
}

pub(super) struct FindSignalFate(pub Signal, pub SentSignal);

impl Command for FindSignalFate {
    type Answer = Fate;

    fn run(tx: &mut Tx, all: &[Self]) -> Result<Vec<Result<Fate>>> {
        let fates = signals::fates(tx, &Vec::from_iter(all.iter().map(|Self(signal, sent)| (signal, *sent))))?;
        Ok(fates.into_iter().map(Ok).collect())
    }
}

/// A name that a caller has used, and may have to be warned of.
pub(super) struct LookUpName(pub String);

#[derive(Clone)]
pub(crate) enum NameLookup {
    Work(Box<WorkInfo>),
    /// No work has the name, but someone has claimed from that queue.
    Queue,
    /// With the names of all works.
    Unknown(Vec<String>),
}

impl Command for LookUpName {
    type Answer = NameLookup;

    fn run(tx: &mut Tx, all: &[Self]) -> Result<Vec<Result<NameLookup>>> {
        let works = works::named(tx, all.iter().map(|Self(name)| &**name))?;
        let mut named =
            BTreeMap::from_iter(works.into_iter().map(|(name, work)| (name, NameLookup::Work(work.into()))));
        for Self(name) in all {
            if !named.contains_key(name) {
                let found = match works::names_unless_known(tx, name)? {
                    Some(works) => NameLookup::Unknown(works),
                    None => NameLookup::Queue,
                };
                named.insert(name.clone(), found);
            }
        }
        Ok(all.iter().map(|Self(name)| Ok(named[name].clone())).collect())
    }
}

/// A [`CommandList`] of any kind.
pub(super) trait AnyCommandList: Any + Send {
    fn run(&mut self, tx: &mut Tx) -> Result<()>;
    /// Takes all that the other has, if it can.
    fn absorb(&mut self, other: &mut dyn AnyCommandList) -> bool;
    /// Takes out two halves, unless there is only one caller.
    fn split(&mut self) -> Option<[Box<dyn AnyCommandList>; 2]>;
    fn finish(self: Box<Self>, committed: Result<()>);
}

pub(super) struct CommandList<T: Command> {
    all: Vec<T>,
    callers: Vec<oneshot::Sender<Result<T::Answer>>>,
    answers: Vec<Result<T::Answer>>,
    /// It has been in an operation that failed, and may hold the cause, so it joins no other list.
    has_failed: bool,
}

impl<T: Command> CommandList<T> {
    pub fn new(one: T, caller: oneshot::Sender<Result<T::Answer>>) -> Self {
        Self { all: vec![one], callers: vec![caller], answers: Vec::new(), has_failed: false }
    }

    fn split_off(&mut self, place: usize) -> Box<dyn AnyCommandList> {
        let all = self.all.split_off(place);
        let callers = self.callers.split_off(place);
        Box::new(Self { all, callers, answers: Vec::new(), has_failed: true })
    }
}

impl<T: Command> AnyCommandList for CommandList<T> {
    fn run(&mut self, tx: &mut Tx) -> Result<()> {
        self.answers = T::run(tx, &self.all)?;
        Ok(())
    }

    fn absorb(&mut self, other: &mut dyn AnyCommandList) -> bool {
        let Some(other) = (other as &mut dyn Any).downcast_mut::<Self>() else { return false };
        if self.has_failed || other.has_failed || self.all.len() >= MOST {
            return false;
        }
        self.all.append(&mut other.all);
        self.callers.append(&mut other.callers);
        true
    }

    fn split(&mut self) -> Option<[Box<dyn AnyCommandList>; 2]> {
        let middle = self.all.len() / 2;
        if middle == 0 {
            return None;
        }
        let second = self.split_off(middle);
        Some([self.split_off(0), second])
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        let mut answers = self.answers.into_iter();
        for caller in self.callers {
            let answer = match &committed {
                Ok(()) => answers.next().unwrap_or_else(gone),
                Err(error) => Err(error.clone()),
            };
            _ = caller.send(answer);
        }
    }
}
