//! The plain types that a `Client` returns. They serialise to what `--json` prints.

mod batch;
mod event;
mod group;
mod health;
mod host;
mod job;
mod json;
mod limit;
mod operating;
mod rate;
mod redact;
mod schedule;
mod source;
mod status;
mod time;
mod work;
mod workflow;

pub use batch::{Batch, BatchState};
pub use event::Event;
pub use group::{Group, Groups};
pub use health::Health;
pub(crate) use host::HostReport;
pub use host::{HostState, HostStatus, ProcessStatus, Refused};
pub use job::{Attempt, Job, JobFilter, JobLog, JobState, Progress, SavedStep};
pub use json::Json;
pub use limit::{Limit, NewLimit};
pub use operating::{AuditEntry, Reload};
pub(crate) use operating::{ReloadAnswer, ReloadFailure};
pub(crate) use rate::Rate;
pub(crate) use redact::Redact;
pub use schedule::{NewSchedule, ScheduleStatus};
pub use source::SourceInfo;
pub use status::{QueueStatus, Status};
pub use time::Time;
pub use work::{WorkInfo, WorkStatus};
pub use workflow::{HistoryEntry, Instance, InstanceFilter, InstanceLink, InstanceState, KeptSignal, OpenStep};

/// Gives an enum of states its names, for people, JSON and the store alike.
// A name is a `tt`, because the OpenAPI derive silently overlooks a `literal`.
macro_rules! states {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:tt,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $text)] $variant,)*
        }

        impl $name {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),*];

            /// The state's name, as the command line spells it.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = crate::Error;

            fn from_str(text: &str) -> crate::Result<Self> {
                let unknown = || crate::Error::invalid(format!("{text:?} is not a state; use {}", [$($text),*].join(", ")));
                Self::ALL.iter().copied().find(|state| state.as_str().eq_ignore_ascii_case(text)).ok_or_else(unknown)
            }
        }
    };
}
use states;
