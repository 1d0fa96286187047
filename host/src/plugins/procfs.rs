//! Reads `/proc`, to find and kill what a plugin's process has started, wherever that has gone.
//!
//! A process group is not enough on its own: `start_new_session`, `detached` and `setsid` leave it. So every descendant
//! also inherits a mark in its environment, by which it is found even after its parents have died.

use std::{collections::BTreeSet, fs};

use libc::pid_t;

pub(super) const TREE_MARK: &str = "WORKROLE_PLUGIN_TREE";

pub(super) struct Process {
    pub id: pid_t,
    parent: pid_t,
    pub group: pid_t,
}

/// Kills all but the calling process. `leader` is the plugin's process, whose id is that of its group.
pub(super) fn kill_tree(leader: pid_t, mark: &str) {
    let variable = format!("{TREE_MARK}={mark}");
    let mut killed = BTreeSet::from([std::process::id().cast_signed()]);
    // One may have started another since it was listed. The bound is for those that this user may not kill.
    for _ in 0..16 {
        let found = Vec::from_iter(members(leader, &variable).difference(&killed).copied());
        if found.is_empty() {
            return;
        }
        for id in found {
            // SAFETY: it touches no memory.
            unsafe { libc::kill(id, libc::SIGKILL) };
            killed.insert(id);
        }
    }
}

/// Those in the group, those with the mark, and their descendants.
fn members(leader: pid_t, variable: &str) -> BTreeSet<pid_t> {
    let all = Vec::from_iter(processes());
    let mut members =
        BTreeSet::from_iter(all.iter().filter(|it| it.group == leader || is_marked(it.id, variable)).map(|it| it.id));
    loop {
        let before = members.len();
        for process in &all {
            if members.contains(&process.parent) {
                members.insert(process.id);
            }
        }
        if members.len() == before {
            return members;
        }
    }
}

pub(super) fn processes() -> impl Iterator<Item = Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| read(entry.file_name().to_str()?.parse().ok()?))
}

fn read(id: pid_t) -> Option<Process> {
    let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The state comes first after the name, which may hold anything.
    let mut fields = stat.rsplit_once(") ")?.1.split(' ').skip(1);
    Some(Process { id, parent: fields.next()?.parse().ok()?, group: fields.next()?.parse().ok()? })
}

pub(super) fn is_marked(id: pid_t, variable: &str) -> bool {
    let environment = fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
    environment.split(|byte| *byte == 0).any(|entry| entry == variable.as_bytes())
}
