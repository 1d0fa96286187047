//! The part of an instance's row that is never sealed, and so can be read without its encryption key.

use workrole_plugin::JobId;

use crate::{
    Error, InstanceState, Result,
    store::{
        db::{no_such_instance, params, sql},
        queue::Tx,
    },
};

/// The row is locked.
pub(super) struct Summary<'a> {
    pub id: i64,
    pub name: &'a str,
    pub key: &'a str,
    pub state: InstanceState,
    pub job: JobId,
    /// Its parent, while that waits for its end.
    pub awaited_by: Option<ParentStep>,
}

pub(super) struct ParentStep {
    pub instance: i64,
    pub step: String,
}

impl<'a> Summary<'a> {
    pub fn lock(tx: &mut Tx, name: &'a str, key: &'a str) -> Result<Self> {
        let sql = sql!(
            "SELECT id, state, job, parent, parent_step, awaited FROM workflows WHERE name = $1 AND key = $2";
            "FOR UPDATE"
        );
        let mut found = tx.query(sql, &params![name, key], |row| {
            let awaited_by = match (row.get("parent")?, row.get("parent_step")?) {
                (Some(instance), Some(step)) if row.get::<bool>("awaited")? => Some(ParentStep { instance, step }),
                _ => None,
            };
            Ok(Self { id: row.get("id")?, name, key, state: row.get("state")?, job: row.get("job")?, awaited_by })
        })?;
        found.pop().ok_or_else(|| no_such_instance(name, key))
    }

    pub fn refusal(&self, rule: &str) -> Error {
        refusal(self.name, self.key, self.state, rule)
    }
}

pub(super) fn refusal(name: &str, key: &str, state: InstanceState, rule: &str) -> Error {
    Error::conflict(format!("the instance {key:?} of {name:?} is {state}; {rule}"))
}
