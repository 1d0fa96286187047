//! What `jobs follow`, `workflow follow` and `batch follow` share.

use super::output::print_if_read;
use crate::{Error, Follower, Result};

#[derive(Clone, Copy, clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Begin after the event with this `n`
    #[arg(long, value_name = "N", default_value_t = 0)]
    after: u64,
}

impl Args {
    pub async fn print(self, follower: Follower) -> Result<()> {
        let mut follower = follower.after(self.after);
        while let Some(event) = follower.next().await? {
            if !print_if_read(&(serde_json::to_string(&event).map_err(Error::failed)? + "\n"))? {
                break;
            }
        }
        Ok(())
    }
}
