//! What `workrole run` needs of its process: enough descriptors, and a folder that is still there.

use std::time::Duration;

use crate::{Config, Error, paths::FolderFollower};

/// Raises the soft limit only as far as the slots and a server's followers need, since programs inherit it, and some close
/// every descriptor up to it.
#[cfg(unix)]
pub(super) fn allow_descriptors(config: &Config, followers: usize) {
    // A run of `exec` holds five, and twice that while it starts.
    let slots = config.concurrency as libc::rlim_t;
    let least = slots.saturating_mul(5).saturating_add(64);
    let wanted = slots.saturating_mul(8).saturating_add(1024);
    let wanted = wanted.saturating_add(followers as libc::rlim_t);
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointers are to live locals.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) != 0 || limit.rlim_cur >= wanted {
            return;
        }
        let raised = libc::rlimit { rlim_cur: wanted.min(limit.rlim_max), ..limit };
        if libc::setrlimit(libc::RLIMIT_NOFILE, &raised) == 0 {
            limit = raised;
        }
    }
    if limit.rlim_cur < least {
        tracing::warn!(
            "{slots} runs of a program need {least} descriptors, and the limit is {}; raise it, as with `ulimit -Hn`",
            limit.rlim_cur
        );
    }
}

#[cfg(not(unix))]
pub(super) fn allow_descriptors(_: &Config, _: usize) {}

/// Moves along when the folder's path comes to lead to another folder. It returns if that is gone with none in its place.
pub(super) async fn follow(mut follower: FolderFollower) -> Error {
    const LOOK_EVERY: Duration = Duration::from_millis(250);
    // A folder that is deleted and made anew gets two seconds.
    let mut misses = 0;
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        match follower.follow() {
            Err(error) if std::env::current_dir().is_err() => {
                misses += 1;
                if misses > 8 {
                    let folder = follower.folder.display();
                    return Error::failed(format!(
                        "the host's folder was deleted, and it cannot work in {folder}: {error}"
                    ));
                }
            }
            Ok(true) => tracing::info!("{} is another folder now, and works run there", follower.folder.display()),
            _ => misses = 0,
        }
    }
}
