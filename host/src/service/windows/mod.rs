//! The Windows service manager: being a service here, installing and steering one in `control`.

pub(crate) mod control;
mod events;

use std::{
    ffi::OsString,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use tracing::Level;
use tracing_appender::rolling::{RollingFileAppender, Rotation};
use tracing_subscriber::fmt::{MakeWriter, writer::MakeWriterExt};
use windows_service::{
    define_windows_service,
    service::{ServiceControl, ServiceControlAccept, ServiceExitCode, ServiceState, ServiceStatus, ServiceType},
    service_control_handler::{self, ServiceControlHandlerResult, ServiceStatusHandle},
    service_dispatcher,
};

use super::{
    lifecycle::Lifecycle,
    manager::{MORE_TIME, Manager, Phase},
};
use crate::{Error, Result, lock};
use events::EventLog;

const DAYS_OF_LOGS: usize = 30;

type Body = Box<dyn FnOnce(&Arc<Lifecycle>) -> Result<()> + Send>;

// The manager calls plain functions, so what they need waits here.
static SERVICE: Mutex<Option<(String, Body)>> = Mutex::new(None);
static LIFECYCLE: OnceLock<Arc<Lifecycle>> = OnceLock::new();
static OUTCOME: OnceLock<Result<()>> = OnceLock::new();

/// Runs `body` as the service `name`, and then exits. It returns only if this process is no service. The manager is
/// answered before `body` runs, so that even a bad configuration is reported.
pub(crate) fn serve(name: &str, body: impl FnOnce(&Arc<Lifecycle>) -> Result<()> + Send + 'static) -> Error {
    *lock(&SERVICE) = Some((name.into(), Box::new(body)));
    let Err(error) = service_dispatcher::start(name, enter) else {
        std::process::exit(match OUTCOME.get() {
            Some(Ok(())) => 0,
            Some(Err(error)) => error.exit_code().into(),
            None => 1,
        })
    };
    let why = explain(&error);
    Error::config(format!("only the service manager can run this ({why}); use `service start`, or `run`"))
}

/// Where a service's log goes, since it has no console: to a file a day under `folder`, and errors to the Event Log.
pub(crate) fn log(name: &str, folder: &Path) -> Result<impl for<'a> MakeWriter<'a> + Send + Sync + 'static> {
    let folder = folder.join("logs").join(name);
    let daily = RollingFileAppender::builder().rotation(Rotation::DAILY).max_log_files(DAYS_OF_LOGS);
    let files = daily.filename_suffix("log").build(&folder).map_err(|error| {
        Error::failed(format!("cannot log to {}: {error}; let the service's account write there", folder.display()))
    })?;
    Ok(files.and(EventLog::open(name).with_max_level(Level::ERROR)))
}

define_windows_service!(enter, service_main);

fn service_main(_arguments: Vec<OsString>) {
    let Some((name, body)) = lock(&SERVICE).take() else { return };
    let events = EventLog::open(&name);
    let handle =
        service_control_handler::register(&name, on_control).unwrap_or_else(|error| exit_unreported(&events, &error));
    let status = Reporter { handle, events, state: ServiceState::StartPending, checkpoint: 0 };
    let lifecycle = LIFECYCLE.get_or_init(|| Lifecycle::begin(status));
    let outcome = catch_unwind(AssertUnwindSafe(|| body(lifecycle)))
        .unwrap_or_else(|panic| Err(Error::failed(format!("the host panicked: {}", crate::panic_text(&*panic)))));
    lifecycle.end(OUTCOME.get_or_init(|| outcome).as_ref().err());
}

/// Not a closure: the crate frees a handler's captures at the first stop, although more controls can follow.
fn on_control(control: ServiceControl) -> ServiceControlHandlerResult {
    match control {
        ServiceControl::Interrogate => {}
        ServiceControl::Stop | ServiceControl::Preshutdown => LIFECYCLE.wait().stop(),
        // Seconds are left: enough to hand jobs back, not to finish them.
        ServiceControl::Shutdown => LIFECYCLE.wait().stop_now(),
        ServiceControl::Pause => LIFECYCLE.wait().set_paused(true),
        ServiceControl::Continue => LIFECYCLE.wait().set_paused(false),
        _ => return ServiceControlHandlerResult::NotImplemented,
    }
    ServiceControlHandlerResult::NoError
}

/// A service that cannot reach its manager cannot be stopped either. Its death starts the recovery actions.
fn exit_unreported(events: &EventLog, error: &windows_service::Error) -> ! {
    events.error(&format!("failed: cannot report to the service manager: {}", explain(error)));
    std::process::exit(1)
}

/// The crate's own text for a system error leaves the error out.
fn explain(error: &windows_service::Error) -> String {
    match error {
        windows_service::Error::Winapi(error) => error.to_string(),
        other => other.to_string(),
    }
}

struct Reporter {
    handle: ServiceStatusHandle,
    events: EventLog,
    state: ServiceState,
    checkpoint: u32,
}

impl Reporter {
    fn enter(&mut self, state: ServiceState, exit_code: ServiceExitCode) {
        if state != self.state {
            self.state = state;
            self.checkpoint = 0;
        }
        let stops = ServiceControlAccept::STOP | ServiceControlAccept::PRESHUTDOWN;
        let (controls_accepted, pending) = match state {
            ServiceState::Running | ServiceState::Paused => (stops | ServiceControlAccept::PAUSE_CONTINUE, false),
            ServiceState::Stopped => (ServiceControlAccept::empty(), false),
            ServiceState::StopPending => (ServiceControlAccept::SHUTDOWN, true),
            _ => (stops, true),
        };
        self.checkpoint += u32::from(pending);
        let status = ServiceStatus {
            service_type: ServiceType::OWN_PROCESS,
            current_state: state,
            controls_accepted,
            exit_code,
            checkpoint: self.checkpoint,
            wait_hint: if pending { MORE_TIME } else { Duration::ZERO },
            process_id: None,
        };
        if let Err(error) = self.handle.set_service_status(status) {
            exit_unreported(&self.events, &error);
        }
    }
}

impl Manager for Reporter {
    fn show(&mut self, phase: Phase, text: &str) {
        let state = match phase {
            Phase::Starting => ServiceState::StartPending,
            Phase::Running => ServiceState::Running,
            Phase::Paused => ServiceState::Paused,
            Phase::Pausing => ServiceState::PausePending,
            Phase::Continuing => ServiceState::ContinuePending,
            Phase::Draining => ServiceState::StopPending,
        };
        self.events.info(text);
        // A pause outlasts a restart, and a start must end in RUNNING to count as one.
        if (self.state, state) == (ServiceState::StartPending, ServiceState::Paused) {
            self.enter(ServiceState::Running, ServiceExitCode::NO_ERROR);
        }
        self.enter(state, ServiceExitCode::NO_ERROR);
    }

    fn ask_for_time(&mut self) {
        self.enter(self.state, ServiceExitCode::NO_ERROR);
    }

    fn end(&mut self, failure: Option<&Error>) {
        let exit_code = match failure {
            Some(error) => {
                self.events.error(&format!("failed: {error}"));
                ServiceExitCode::ServiceSpecific(error.exit_code().into())
            }
            None => {
                self.events.info("stopped");
                ServiceExitCode::NO_ERROR
            }
        };
        self.enter(ServiceState::Stopped, exit_code);
    }
}
