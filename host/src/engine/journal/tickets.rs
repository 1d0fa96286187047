//! The last touch to a step's ticket, as it leaves for the application's transaction.

use std::{borrow::Cow, sync::Arc};

use workrole_plugin::__private::protocol::journal::Answer;

use crate::{Error, Result, store::history::StepTicket};

/// Gives a value as the store would keep it.
type Seal = dyn Fn(&str) -> Result<String> + Send + Sync;

/// What a ticket needs of the store. Only PostgreSQL takes tickets.
#[derive(Clone)]
pub(crate) struct Tickets {
    /// Where the function `save_step` is.
    pub schema: String,
    pub seal: Arc<Seal>,
}

impl Tickets {
    /// The application writes the ticket's values itself, past the store's own sealing.
    pub(super) fn complete(&self, answer: Answer) -> Result<Answer> {
        let Some(text) = &answer.ticket else { return Ok(answer) };
        let mut ticket: StepTicket = serde_json::from_str(text).map_err(Error::failed)?;
        ticket.result = Cow::Owned((self.seal)(&ticket.result)?);
        ticket.undo = ticket.undo.map(|undo| (self.seal)(&undo)).transpose()?;
        let ticket = serde_json::to_string(&ticket).map_err(Error::failed)?;
        Ok(Answer { ticket: Some(ticket), schema: Some(self.schema.clone()), ..answer })
    }
}
