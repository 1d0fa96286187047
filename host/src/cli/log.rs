//! The log: one line an event, as text or JSON, on stderr.

use std::io::IsTerminal;

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{
    field::MakeExt,
    fmt::{format::debug_fn, writer::BoxMakeWriter},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use super::stderr::{self, Stderr};
use crate::{job_log_layer, text::one_line};

#[derive(Clone, clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// The least severe events to log [default: info]
    #[arg(long, global = true, env = "WORKROLE_LOG", value_name = "LEVEL", ignore_case = true)]
    log_level: Option<Level>,
    /// How to write the log
    #[arg(long, global = true, env = "WORKROLE_LOG_FORMAT", value_name = "FORMAT")]
    #[arg(default_value = "text", ignore_case = true)]
    log_format: Format,
}

impl Args {
    pub fn default_to_warnings(&mut self) {
        self.log_level.get_or_insert(Level::Warn);
    }

    /// Anywhere else, a program may count on one line for each event.
    pub fn is_for_a_person(&self) -> bool {
        matches!(self.log_format, Format::Text) && std::io::stderr().is_terminal()
    }
}

// The empty aliases make a variable that is set to nothing count as unset, as the others do.
#[derive(Clone, Copy, ValueEnum)]
enum Level {
    Error,
    #[value(alias = "warning")]
    Warn,
    #[value(alias = "")]
    Info,
    Debug,
    Trace,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    #[value(alias = "")]
    Text,
    Json,
}

pub(super) fn start(args: &Args, with_times: bool) {
    let writer = match stderr::start() {
        Ok(()) => BoxMakeWriter::new(Stderr),
        Err(_) => BoxMakeWriter::new(std::io::stderr),
    };
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty());
    start_on(writer, args, with_times, colour);
}

pub(super) fn start_on(writer: BoxMakeWriter, args: &Args, with_times: bool, colour: bool) {
    let level = match args.log_level.unwrap_or(Level::Info) {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
        Level::Trace => LevelFilter::TRACE,
    };
    let log = tracing_subscriber::fmt().with_max_level(level).with_writer(writer).log_internal_errors(false);
    let fields = debug_fn(|line, field, value| match (field.name(), one_line(&format!("{value:?}"))) {
        ("message", text) => write!(line, "{text}"),
        (name, text) => write!(line, "{name}={text}"),
    });
    // It fails if the application has set a subscriber of its own, which is then its choice.
    _ = match args.log_format {
        Format::Json => log
            .with_ansi(false)
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .finish()
            .with(job_log_layer())
            .try_init(),
        Format::Text => {
            let log = log.with_ansi(colour).with_target(false).fmt_fields(fields.delimited(" "));
            if with_times {
                log.finish().with(job_log_layer()).try_init()
            } else {
                log.without_time().finish().with(job_log_layer()).try_init()
            }
        }
    };
    std::panic::set_hook(Box::new(|panic| {
        let message = panic.payload_as_str().unwrap_or("no message");
        let place = panic.location();
        tracing::error!(place = place.map(tracing::field::display), "panicked: {}", crate::config::redact(message));
        // The process ends with its main thread, before the log's thread has had its turn.
        if std::thread::current().name() == Some("main") {
            stderr::flush();
        }
    }));
}
