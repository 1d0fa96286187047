//! Following jobs, instances and batches.

use std::sync::Arc;

use workrole_plugin::__private::limits;

use super::{
    Client,
    stream_reader::{Answer, Request, StreamReader},
};
use crate::{
    Error, Event, JobId, Result,
    store::streams::{Page, PageRequest, Subject},
};

/// The events of a job, an instance or a batch: those that there have been, and then each as it happens.
///
/// All the followers of a client share their reads of the store, and each holds only a page of events.
///
/// ```
/// # async fn f(client: workrole::Client, id: workrole::JobId) -> workrole::Result<()> {
/// let mut follower = client.follow(id);
/// while let Some(event) = follower.next().await? {
///     if event.is_emitted() {
///         print!("{}", event.data.decode::<String>()?);
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "a follower reads only when it is asked for its next event"]
pub struct Follower {
    client: Client,
    want: PageRequest,
    page: Option<Arc<Page>>,
    /// How many events of the page `next` has given.
    given: usize,
    current_at: Option<u64>,
}

impl Client {
    /// Follows a job from its first event to its end. The id of an instance follows that.
    pub fn follow(&self, id: JobId) -> Follower {
        self.follower(Subject::Id(id))
    }

    /// Follows an instance of a workflow.
    ///
    /// ```
    /// # async fn f(client: workrole::Client) -> workrole::Result<()> {
    /// let first = client.follow_workflow("refund", "order-17").next().await?;
    /// let counts = client.follow_batch("import-17").next().await?;
    /// # Ok(()) }
    /// ```
    pub fn follow_workflow(&self, name: &str, key: &str) -> Follower {
        self.follower(Subject::Instance(name.into(), key.into()))
    }

    /// Follows the counts of a batch.
    pub fn follow_batch(&self, name: &str) -> Follower {
        self.follower(Subject::Batch(name.into()))
    }

    fn follower(&self, subject: Subject) -> Follower {
        let want = PageRequest { subject, after: 0, is_live: false };
        Follower { client: self.clone(), want, page: None, given: 0, current_at: None }
    }
}

impl Follower {
    /// Begins after the event with this [number](Event::n), where an earlier follower has left off.
    ///
    /// ```
    /// # async fn f(client: workrole::Client, id: workrole::JobId, last: workrole::Event) -> workrole::Result<()> {
    /// let next = client.follow(id).after(last.n).next().await?;
    /// # Ok(()) }
    /// ```
    pub fn after(self, n: u64) -> Self {
        let want = PageRequest { after: n.try_into().unwrap_or(i64::MAX), ..self.want };
        Self { want, page: None, given: 0, current_at: None, ..self }
    }

    /// Waits for the next event, and gives `None` after the last state. Dropping the future loses nothing.
    ///
    /// Once the store has answered, it waits out an outage. A job that is not there, or no longer, is an
    /// [`ErrorKind::NotFound`](crate::ErrorKind::NotFound).
    pub async fn next(&mut self) -> Result<Option<Event>> {
        loop {
            match &self.page {
                Some(page) if self.given < page.events.len() => {
                    self.given += 1;
                    return Ok(Some(page.events[self.given - 1].clone()));
                }
                Some(page) if page.is_last => return Ok(None),
                _ => self.page = Some(self.next_page(self.want.is_live).await?),
            }
            self.given = 0;
        }
    }

    /// Unless it `waits`, it may have no events.
    pub(crate) async fn next_page(&mut self, waits: bool) -> Result<Arc<Page>> {
        check(&self.want.subject).map_err(Error::invalid)?;
        let stream_reader =
            self.client.stream_reader.get_or_try_init(|| StreamReader::start(self.client.store.clone()))?;
        let request = Request { want: self.want.clone(), waits, current_at: self.current_at };
        let Answer { page, wakes } = stream_reader.ask(request).await?;
        // An instance's key may be deleted and used again.
        if let Some(id) = page.id {
            self.want.subject = Subject::Id(id);
        }
        self.want.after = page.events.last().map_or(self.want.after, |event| event.n as i64);
        self.want.is_live = !page.is_last;
        self.current_at = if page.has_more { None } else { Some(wakes) };
        Ok(page)
    }

    /// All that there has been until now.
    pub(crate) async fn so_far(mut self) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        loop {
            let page = self.next_page(false).await?;
            events.extend_from_slice(&page.events);
            if !page.has_more {
                return Ok(events);
            }
        }
    }
}

fn check(subject: &Subject) -> limits::Check {
    match subject {
        Subject::Id(_) => Ok(()),
        Subject::Instance(name, key) => limits::name(name).and(limits::key(key)),
        Subject::Batch(name) => limits::label("batch", name),
    }
}
