//! Turns the bytes that a plugin sends into events for the engine.

use tokio::sync::mpsc;
use tracing::Level;
use workrole_plugin::__private::protocol::{self, End, How, Log, ToHost, Unreadable};

use crate::config::redact;

pub(crate) enum PluginEvent {
    Messages(Vec<ToHost>),
    /// How many bytes the process has. It comes before the messages of the runs that have taken them.
    Memory(u64),
    /// The process is gone, in the way that this says. Nothing follows.
    Closed(String),
}

pub(crate) type PluginEvents = mpsc::UnboundedReceiver<PluginEvent>;
pub(super) type EventSender = mpsc::UnboundedSender<PluginEvent>;

/// Passes on what a plugin says. It fails with the messages that could be neither read nor answered, after which a run
/// may wait for ever.
///
/// Log lines are written here and not queued, so a plugin that floods the log fills no memory.
pub(super) fn receive(sender: &EventSender, bytes: &[u8]) -> Result<(), Vec<Unreadable>> {
    let mut messages = Vec::new();
    let mut unanswered = Vec::new();
    for message in protocol::read(bytes) {
        match message {
            Ok(ToHost::Log(line)) => {
                let line = Log { message: redact(&line.message), ..line };
                if !line.quiet {
                    log(&line);
                }
                if line.job.is_some() || line.chunk.is_some() {
                    messages.push(ToHost::Log(line));
                }
            }
            Ok(message) => messages.push(message),
            Err(unreadable) => {
                let reason = format!("the plugin sent {unreadable}");
                tracing::error!("{reason}");
                // This refuses a library that is still loading.
                messages.push(ToHost::Refused { reason: reason.clone() });
                match substitute(&unreadable, &reason) {
                    Some(message) => messages.push(message),
                    None => unanswered.push(unreadable),
                }
            }
        }
    }
    if !messages.is_empty() {
        _ = sender.send(PluginEvent::Messages(messages));
    }
    if unanswered.is_empty() { Ok(()) } else { Err(unanswered) }
}

/// A message that fails the run or the request which the unreadable one was about.
fn substitute(unreadable: &Unreadable, reason: &str) -> Option<ToHost> {
    match (unreadable.kind.as_deref(), unreadable.id, unreadable.ask) {
        (Some("end"), Some(id), _) => Some(ToHost::End(End::error(id, How::Failed, reason))),
        // No request is `null`, so it is refused.
        (Some("ask"), Some(id), Some(ask)) => Some(ToHost::Ask { id, ask, request: Box::default() }),
        _ => None,
    }
}

/// Code in the host cannot be killed. A run may thus go on after its end here, so it gets no retry to overlap with.
pub(super) fn receive_in_host(sender: &EventSender, bytes: &[u8]) {
    let Err(unanswered) = receive(sender, bytes) else { return };
    let end = |it: &Unreadable| Some(End::error(it.id?, How::Permanent, &format!("the plugin sent {it}")));
    _ = sender.send(PluginEvent::Messages(unanswered.iter().filter_map(end).map(ToHost::End).collect()));
}

fn log(Log { level, target, message, work, job, .. }: &Log) {
    let _run = work.as_deref().map(|work| tracing::error_span!("run", work, job).entered());
    let source = target.as_str();
    match level.parse().unwrap_or(Level::INFO) {
        Level::ERROR => tracing::error!(target: "plugin", source, "{message}"),
        Level::WARN => tracing::warn!(target: "plugin", source, "{message}"),
        Level::INFO => tracing::info!(target: "plugin", source, "{message}"),
        Level::DEBUG => tracing::debug!(target: "plugin", source, "{message}"),
        Level::TRACE => tracing::trace!(target: "plugin", source, "{message}"),
    }
}
