//! Forwards a library's `tracing` events to the host. A library has statics of its own, so they would vanish otherwise.
//! A builtin's are in the host's log already, and are forwarded only for the logs of their jobs.

use std::{fmt::Write, sync::Arc};

use once_cell::sync::OnceCell;
use tracing::{
    Event, Metadata, Subscriber,
    field::{Field, Visit},
    level_filters::LevelFilter,
    span,
};
use tracing_subscriber::{
    layer::{Context, Layer, SubscriberExt},
    registry::LookupSpan,
};

use super::Outbox;
use crate::{
    limits,
    protocol::{Log, ToHost},
};

/// The name of the span around each run.
pub(crate) const RUN: &str = "run";

static LEVEL: OnceCell<LevelFilter> = OnceCell::new();

thread_local! {
    /// Of the runner whose thread this is.
    static OUTBOX: std::cell::OnceCell<Arc<Outbox>> = const { std::cell::OnceCell::new() };
}

pub(super) fn attach(outbox: &Arc<Outbox>) {
    OUTBOX.with(|own| _ = own.set(outbox.clone()));
}

#[allow(missing_docs)] // Not part of the API.
pub fn of_builtins<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> {
    Forward::InHost
}

pub(super) fn set_level(level: &str) {
    LEVEL.get_or_init(|| level.parse().unwrap_or(LevelFilter::INFO));
}

/// Only for a drop-in: a builtin shares the host's subscriber and panic hook.
pub(crate) fn forward(outbox: Arc<Outbox>) {
    // It fails if the library has set a subscriber of its own, which is then the author's choice.
    _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Forward::InDropIn(outbox)));
    std::panic::set_hook(Box::new(|panic| {
        let message = panic.payload_as_str().unwrap_or("no message");
        let place = panic.location();
        tracing::error!(place = place.map(tracing::field::display), "panicked: {message}");
    }));
}

enum Forward {
    InHost,
    InDropIn(Arc<Outbox>),
}

impl Forward {
    fn outbox(&self) -> Option<Arc<Outbox>> {
        match self {
            Self::InHost => OUTBOX.try_with(|own| own.get().cloned()).ok()?,
            Self::InDropIn(outbox) => Some(outbox.clone()),
        }
    }
}

#[derive(Default)]
struct Fields {
    of_run: bool,
    work: Option<String>,
    job: Option<i64>,
    chunk: Option<u64>,
    message: String,
    others: String,
}

impl Visit for Fields {
    fn record_i64(&mut self, field: &Field, value: i64) {
        if self.of_run { self.job = Some(value) } else { self.record_debug(field, &value) }
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        if self.of_run { self.chunk = Some(value) } else { self.record_debug(field, &value) }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        if self.of_run { self.work = Some(value.into()) } else { self.record_debug(field, &value) }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name => write!(self.others, " {name}={value:?}"),
        };
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Forward {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        matches!(self, Self::InHost) || metadata.level() <= LEVEL.get().unwrap_or(&LevelFilter::INFO)
    }

    fn on_new_span(&self, attributes: &span::Attributes<'_>, id: &span::Id, ctx: Context<'_, S>) {
        if self.outbox().is_none() {
            return;
        }
        let metadata = attributes.metadata();
        let of_run = metadata.name() == RUN && metadata.target().starts_with(env!("CARGO_CRATE_NAME"));
        let mut fields = Fields { of_run, ..Fields::default() };
        attributes.record(&mut fields);
        if let Some(span) = ctx.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, ctx: Context<'_, S>) {
        let Some(outbox) = self.outbox() else { return };
        let mut all = Fields::default();
        event.record(&mut all);
        for span in ctx.event_scope(event).into_iter().flatten() {
            if let Some(fields) = span.extensions().get::<Fields>() {
                all.others += &fields.others;
                all.work = all.work.or_else(|| fields.work.clone());
                all.job = all.job.or(fields.job);
                all.chunk = all.chunk.or(fields.chunk);
            }
        }
        let log = ToHost::Log(Log {
            level: event.metadata().level().to_string(),
            target: event.metadata().target().into(),
            message: limits::storable(&(all.message + &all.others)),
            work: all.work,
            job: all.job,
            chunk: all.chunk,
            quiet: matches!(self, Self::InHost),
        });
        match self {
            Self::InDropIn(_) => outbox.send_now(&log),
            // The host may log in the midst of a flush.
            Self::InHost if all.job.is_some() || all.chunk.is_some() => _ = outbox.send(&log),
            Self::InHost => {}
        }
    }
}
