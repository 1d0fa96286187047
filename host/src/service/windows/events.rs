//! The Application log of the Event Viewer.

use std::{io, ptr::null_mut};

use tracing_subscriber::fmt::MakeWriter;
use windows_sys::Win32::System::{
    EventLog::{
        DeregisterEventSource, EVENTLOG_ERROR_TYPE, EVENTLOG_INFORMATION_TYPE, RegisterEventSourceW, ReportEventW,
    },
    Registry::{HKEY_LOCAL_MACHINE, REG_EXPAND_SZ, RegDeleteKeyW, RegSetKeyValueW},
};

/// Windows refuses an event of more than about 31,000 UTF-16 units.
const MOST_CHARS: usize = 8_000;
/// Part of Windows. Its messages 1 to 1000 show an event's text as it is, which spares this program a message table.
const MESSAGES: &str = r"%SystemRoot%\System32\EventCreate.exe";

/// A source of events. Writing is best effort, since there is nowhere to report its failure.
pub(super) struct EventLog {
    source: Vec<u16>,
}

impl EventLog {
    pub fn open(name: &str) -> Self {
        Self { source: wide(name) }
    }

    pub fn info(&self, text: &str) {
        self.report(EVENTLOG_INFORMATION_TYPE, 1, text);
    }

    pub fn error(&self, text: &str) {
        self.report(EVENTLOG_ERROR_TYPE, 2, text);
    }

    fn report(&self, kind: u16, id: u32, text: &str) {
        let text = wide(&text.trim_end().chars().take(MOST_CHARS).collect::<String>());
        // SAFETY: the strings end in NUL and outlive the calls, and the handle is used only while it is open.
        unsafe {
            let log = RegisterEventSourceW(null_mut(), self.source.as_ptr());
            if !log.is_null() {
                ReportEventW(log, kind, 0, id, null_mut(), 1, 0, &text.as_ptr(), null_mut());
                DeregisterEventSource(log);
            }
        }
    }
}

impl<'a> MakeWriter<'a> for EventLog {
    type Writer = &'a Self;

    fn make_writer(&'a self) -> &'a Self {
        self
    }
}

/// The log's formatter writes each event in one piece.
impl io::Write for &EventLog {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.error(&String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Tells the Event Viewer how to show the events of `name`.
pub(super) fn register(name: &str) -> io::Result<()> {
    let key = key(name);
    let value = wide("EventMessageFile");
    let data = wide(MESSAGES);
    let size = size_of_val(data.as_slice()) as u32;
    // SAFETY: the strings end in NUL and outlive the call, and `data` has the stated size.
    let code = unsafe {
        RegSetKeyValueW(HKEY_LOCAL_MACHINE, key.as_ptr(), value.as_ptr(), REG_EXPAND_SZ, data.as_ptr().cast(), size)
    };
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code as i32)) }
}

pub(super) fn unregister(name: &str) {
    // SAFETY: the string ends in NUL and outlives the call.
    unsafe { RegDeleteKeyW(HKEY_LOCAL_MACHINE, key(name).as_ptr()) };
}

fn key(name: &str) -> Vec<u16> {
    wide(&format!(r"SYSTEM\CurrentControlSet\Services\EventLog\Application\{name}"))
}

fn wide(text: &str) -> Vec<u16> {
    text.encode_utf16().chain([0]).collect()
}
