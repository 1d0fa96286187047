//! Checks of the arguments that many operations take.

use workrole_plugin::__private::{limits, protocol};

use crate::{Error, NewJob, Result};

pub(crate) const MOST_LISTED: usize = 1_000_000;

pub(super) fn checked(job: NewJob) -> Result<protocol::Job> {
    job.checked().map_err(Error::invalid)
}

pub(super) fn listable(limit: usize) -> Result<usize> {
    if limit > MOST_LISTED {
        return Err(Error::invalid(format!(
            "{limit} is over the limit of {MOST_LISTED} for one list; ask page by page"
        )));
    }
    Ok(limit)
}

pub(super) fn check_search(text: &str) -> Result<()> {
    let rule = "use up to 512 bytes without control characters, such as one line of an error";
    limits::key(text).map_err(|_| Error::invalid(format!("{:?} cannot be searched for; {rule}", limits::excerpt(text))))
}

/// A search as it was pasted, on one line. One of only spaces is none.
pub(super) fn loose(text: Option<&str>) -> Result<Option<String>> {
    let text = Vec::from_iter(text.unwrap_or_default().split_whitespace()).join(" ");
    if text.is_empty() {
        return Ok(None);
    }
    check_search(&text)?;
    Ok(Some(text))
}
