//! Installs and steers a service through the service manager.

use std::{
    ffi::OsStr,
    time::{Duration, Instant},
};

use windows_service::{
    service::{
        Service as Handle, ServiceAccess, ServiceAction, ServiceActionType, ServiceErrorControl, ServiceExitCode,
        ServiceFailureActions, ServiceFailureResetPeriod, ServiceInfo, ServiceStartType, ServiceState, ServiceStatus,
        ServiceType,
    },
    service_manager::{ServiceManager, ServiceManagerAccess},
};
use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_INVALID_LEVEL, ERROR_SERVICE_DOES_NOT_EXIST, ERROR_SERVICE_NEVER_STARTED,
};

use super::{events, explain};
use crate::{
    Error, ErrorKind, HostState, Result,
    service::{
        definition::Service,
        manager::MORE_TIME,
        status::{Installed, not_installed, not_ours},
    },
};

/// The last delay is repeated for every later failure.
const RESTART_AFTER: [Duration; 3] = [Duration::from_secs(5), Duration::from_secs(15), Duration::from_secs(60)];
const DAY: Duration = Duration::from_secs(86_400);
/// What a stop takes after `grace`: cancelling, and handing jobs back.
const CLEAN_UP: Duration = Duration::from_secs(60);

pub(crate) fn print(service: &Service) -> Result<String> {
    let words = [service.program.clone()].into_iter().chain(arguments(service)?);
    let words: Vec<_> = words.map(|word| if word.contains(' ') { format!("\"{word}\"") } else { word }).collect();
    let [first, second, later] = RESTART_AFTER.map(|delay| delay.as_secs());
    Ok(format!(
        "name: {}\ncommand: {}\naccount: {}\nstart: automatic\n\
         after a failure: restart in {first}s, then {second}s, then {later}s\npreshutdown timeout: {}s\n",
        service.name,
        words.join(" "),
        service.user.as_deref().unwrap_or("LocalSystem"),
        preshutdown(service).as_secs(),
    ))
}

/// Creates the service, or replaces the settings of an earlier one, and has it start at boot.
pub(crate) fn install(service: &Service) -> Result<()> {
    let name = &service.name;
    let info = ServiceInfo {
        name: name.into(),
        display_name: name.into(),
        service_type: ServiceType::OWN_PROCESS,
        start_type: ServiceStartType::AutoStart,
        error_control: ServiceErrorControl::Normal,
        executable_path: service.program.clone().into(),
        launch_arguments: arguments(service)?.into_iter().map(Into::into).collect(),
        dependencies: Vec::new(),
        account_name: Some(service.user.as_deref().unwrap_or("LocalSystem").into()),
        account_password: service.user.as_ref().and(std::env::var_os("WORKROLE_SERVICE_PASSWORD")),
    };
    // Setting a restart action takes the right to start.
    let access = ServiceAccess::QUERY_CONFIG | ServiceAccess::CHANGE_CONFIG | ServiceAccess::START;
    let handle = match open(name, access) {
        Ok(handle) => {
            ensure_ours(&handle, name)?;
            handle.change_config(&info).map(|()| handle)
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            ServiceManager::local_computer(None::<&str>, ServiceManagerAccess::CREATE_SERVICE)
                .and_then(|manager| manager.create_service(&info, access))
        }
        Err(error) => return Err(error),
    };
    handle.and_then(|handle| configure(&handle, service)).map_err(cannot("install", name))?;
    events::register(name).map_err(|error| Error::failed(format!("cannot register {name} with the Event Log: {error}")))
}

fn configure(handle: &Handle, service: &Service) -> windows_service::Result<()> {
    let restart = |delay| ServiceAction { action_type: ServiceActionType::Restart, delay };
    handle.set_description("workrole background worker host")?;
    handle.update_failure_actions(ServiceFailureActions {
        reset_period: ServiceFailureResetPeriod::After(DAY),
        reboot_msg: None,
        command: None,
        actions: Some(RESTART_AFTER.map(restart).into()),
    })?;
    handle.set_preshutdown_timeout(preshutdown(service))?;
    // Without this, only a crash counts as a failure, and a fatal error would leave the service stopped.
    match handle.set_failure_actions_on_non_crash_failures(true) {
        // Wine lacks the setting.
        Err(error) if code(&error) == Some(ERROR_INVALID_LEVEL) => {
            tracing::warn!("this service manager cannot restart a service that stops with an error");
            Ok(())
        }
        outcome => outcome,
    }
}

fn preshutdown(service: &Service) -> Duration {
    (service.grace + CLEAN_UP).min(DAY)
}

fn arguments(service: &Service) -> Result<Vec<String>> {
    let own = ["service", "run", "--name", &service.name, "--folder", &service.folder].map(String::from);
    let arguments = [&own[..], &service.flags].concat();
    // The manager expands %NAME% in a command line, and has no way to escape it.
    if let Some(word) = arguments.iter().chain([&service.program]).find(|word| word.contains('%')) {
        return Err(Error::config(format!(
            "{word:?} holds a %, which Windows would expand in a service's command line; \
             rename it, or give it in the configuration file"
        )));
    }
    Ok(arguments)
}

/// Stops the service, then deletes it.
pub(crate) fn uninstall(name: &str) -> Result<()> {
    let handle = open(name, ServiceAccess::QUERY_CONFIG | ServiceAccess::DELETE)?;
    ensure_ours(&handle, name)?;
    stop(name)?;
    handle.delete().map_err(cannot("delete", name))?;
    events::unregister(name);
    Ok(())
}

/// Returns when the service is ready.
pub(crate) fn start(name: &str) -> Result<()> {
    let handle = open(name, ServiceAccess::START | ServiceAccess::QUERY_STATUS)?;
    let mut started = Ok(());
    if settled(&handle, name)?.current_state == ServiceState::Stopped {
        started = handle.start::<&OsStr>(&[]).map_err(cannot("start", name));
    }
    let status = settled(&handle, name)?;
    match status.current_state {
        ServiceState::Stopped if started.is_ok() || matches!(status.exit_code, ServiceExitCode::ServiceSpecific(_)) => {
            Err(Error::failed(format!("{name} did not start ({})", describe(name, &status).detail)))
        }
        _ => started,
    }
}

/// Returns when the service has drained.
pub(crate) fn stop(name: &str) -> Result<()> {
    let handle = open(name, ServiceAccess::STOP | ServiceAccess::QUERY_STATUS)?;
    // The manager refuses a stop while the service is changing state, so a refusal counts only once it has settled.
    if handle.stop().is_err() && settled(&handle, name)?.current_state != ServiceState::Stopped {
        handle.stop().map_err(cannot("stop", name))?;
    }
    settled(&handle, name).map(drop)
}

pub(crate) fn status(name: &str) -> Result<Installed> {
    let status = open(name, ServiceAccess::QUERY_STATUS)?.query_status().map_err(cannot("query", name))?;
    Ok(describe(name, &status))
}

fn describe(name: &str, status: &ServiceStatus) -> Installed {
    let (state, detail) = match (status.current_state, status.exit_code) {
        (ServiceState::StartPending, _) => (HostState::Starting, String::new()),
        (ServiceState::Running | ServiceState::PausePending, _) => (HostState::Running, String::new()),
        (ServiceState::Paused | ServiceState::ContinuePending, _) => (HostState::Paused, String::new()),
        (ServiceState::StopPending, _) => (HostState::Draining, String::new()),
        (_, ServiceExitCode::Win32(0 | ERROR_SERVICE_NEVER_STARTED)) => (HostState::Stopped, String::new()),
        (_, ServiceExitCode::Win32(code) | ServiceExitCode::ServiceSpecific(code)) => {
            (HostState::Failed, format!("exit code {code}; the Event Viewer's Application log says why"))
        }
    };
    Installed { name: name.into(), state, pid: status.process_id.filter(|pid| *pid != 0), detail }
}

/// Waits out a pending state, for as long as the service keeps raising its checkpoint.
fn settled(handle: &Handle, name: &str) -> Result<ServiceStatus> {
    let mut progress = None;
    let mut since = Instant::now();
    loop {
        let status = handle.query_status().map_err(cannot("query", name))?;
        if matches!(status.current_state, ServiceState::Running | ServiceState::Paused | ServiceState::Stopped) {
            return Ok(status);
        }
        let now = Some((status.current_state, status.checkpoint));
        if progress != now {
            progress = now;
            since = Instant::now();
        } else if since.elapsed() > status.wait_hint.max(MORE_TIME) {
            return Err(Error::failed(format!("{name} hangs while it is {}", describe(name, &status).state)));
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn open(name: &str, access: ServiceAccess) -> Result<Handle> {
    let manager = ServiceManager::local_computer(None::<&str>, ServiceManagerAccess::CONNECT);
    manager.and_then(|manager| manager.open_service(name, access)).map_err(cannot("open", name))
}

fn ensure_ours(handle: &Handle, name: &str) -> Result<()> {
    let command = handle.query_config().map_err(cannot("query", name))?.executable_path;
    if command.to_string_lossy().contains(" service run --name ") { Ok(()) } else { Err(not_ours(name)) }
}

fn code(error: &windows_service::Error) -> Option<u32> {
    let windows_service::Error::Winapi(error) = error else { return None };
    error.raw_os_error().map(|code| code as u32)
}

fn cannot(verb: &str, name: &str) -> impl Fn(windows_service::Error) -> Error {
    move |error| {
        let fix = match code(&error) {
            Some(ERROR_SERVICE_DOES_NOT_EXIST) => return not_installed(name),
            Some(ERROR_ACCESS_DENIED) => "; run this as an administrator",
            _ => "",
        };
        Error::failed(format!("cannot {verb} the service {name}: {}{fix}", explain(&error)))
    }
}
