//! The errors for a row that is not there.

use workrole_plugin::JobId;

use crate::Error;

pub(in crate::store) fn no_such_job(id: JobId) -> Error {
    Error::not_found(format!("there is no job {id}; finished jobs are removed after `keep_done` or `keep_dead`"))
}

pub(in crate::store) fn no_such_batch(name: &str) -> Error {
    Error::not_found(format!("there is no batch {name:?}; `batch list` shows those that there are"))
}

pub(in crate::store) fn no_such_instance(name: &str, key: &str) -> Error {
    Error::not_found(format!(
        "the workflow {name:?} has no instance with the key {key:?}; `workflow list` shows those it has"
    ))
}
