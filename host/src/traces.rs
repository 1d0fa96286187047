//! Each run as an OpenTelemetry span, under the messaging conventions. The SDK's own thread exports them from a bounded
//! queue, so a collector can hold up nothing.

mod variables;

use std::{collections::HashMap, time::Duration};

use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator,
    trace::{Link, Span as _, SpanKind, Status, TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    propagation::TraceContextPropagator,
    trace::{SdkTracer, SdkTracerProvider},
};
use workrole_tls::{Trust, rustls};

use crate::store::types::Claimed;
use variables::{of_exporter, variable};

/// How long a host that stops waits for the collector.
const LAST_EXPORT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

pub(crate) struct Span(opentelemetry_sdk::trace::Span);

impl Traces {
    /// The error says why traces are asked for, and cannot be exported.
    pub async fn from_env() -> Result<Option<Self>, String> {
        if variable("OTEL_SDK_DISABLED").is_some_and(|word| word.eq_ignore_ascii_case("true")) {
            return Ok(None);
        }
        let refusal = |why: String| format!("no traces are exported: {why}");
        match variable("OTEL_TRACES_EXPORTER").map(|names| names.to_lowercase()).as_deref() {
            Some("none") => return Ok(None),
            None if of_exporter("ENDPOINT").is_none() => return Ok(None),
            Some(names) if !names.split(',').any(|name| name.trim() == "otlp") => {
                return Err(refusal(format!("OTEL_TRACES_EXPORTER is {names:?}; give otlp")));
            }
            _ => {}
        }
        // The client that blocks may not be built in a runtime.
        match tokio::task::spawn_blocking(|| Self::build().map_err(|error| error.to_string())).await {
            Ok(built) => built.map(Some).map_err(refusal),
            Err(panic) => Err(refusal(panic.to_string())),
        }
    }

    fn build() -> Result<Self, Box<dyn std::error::Error>> {
        let protocol = match of_exporter("PROTOCOL").map(|name| name.to_lowercase()).as_deref() {
            None | Some("http/protobuf") => Protocol::HttpBinary,
            Some("http/json") => Protocol::HttpJson,
            Some(other) => {
                return Err(format!(
                    "the OTLP protocol is {other:?}; give http/protobuf or http/json, as on port 4318"
                )
                .into());
            }
        };
        if of_exporter("CLIENT_CERTIFICATE").is_some() {
            return Err("a client certificate is not supported; use a header, or a collector on this machine".into());
        }
        let trust = Trust::system_and(of_exporter("CERTIFICATE").map(crate::paths::from_start).as_deref())?;
        let client = reqwest::blocking::Client::builder()
            .tls_backend_preconfigured(trust.client(rustls::ALL_VERSIONS)?.with_no_client_auth())
            .timeout(variables::timeout())
            .build()?;
        let exporter = SpanExporter::builder()
            .with_http()
            .with_protocol(protocol)
            .with_endpoint(variables::endpoint())
            .with_headers(variables::headers())
            .with_timeout(variables::timeout())
            .with_http_client(client)
            .build()?;
        let provider = SdkTracerProvider::builder()
            .with_resource(variables::resource())
            .with_sampler(variables::sampler())
            .with_batch_exporter(exporter)
            .build();
        Ok(Self { tracer: provider.tracer("workrole"), provider })
    }

    /// The job's `traceparent` becomes that of this span, so that all which comes of the run stands under it.
    pub fn begin(&self, work: &str, job: Option<&mut Claimed>) -> Span {
        let Some(job) = job else {
            return Span(self.tracer.start_with_context(format!("run {work}"), &Context::new()));
        };
        let propagator = TraceContextPropagator::new();
        let mut carrier = HashMap::from_iter(job.meta.clone());
        let parent = propagator.extract_with_context(&Context::new(), &carrier as &HashMap<String, String>);
        let creation = Some(parent.span().span_context().clone()).filter(|context| context.is_valid());
        let attributes = [
            KeyValue::new("messaging.system", "workrole"),
            KeyValue::new("messaging.operation.name", "process"),
            KeyValue::new("messaging.operation.type", "process"),
            KeyValue::new("messaging.destination.name", work.to_owned()),
            KeyValue::new("messaging.message.id", job.claim.id.to_string()),
            KeyValue::new("messaging.message.body.size", job.payload.len() as i64),
            KeyValue::new("workrole.attempt", i64::from(job.attempt())),
        ];
        let span = (self.tracer.span_builder(format!("process {work}")).with_kind(SpanKind::Consumer))
            .with_attributes(attributes)
            .with_links(Vec::from_iter(creation.map(Link::with_context)))
            .start_with_context(&self.tracer, &parent);
        propagator.inject_context(&Context::new().with_remote_span_context(span.span_context().clone()), &mut carrier);
        job.meta.extend(carrier.remove_entry("traceparent"));
        Span(span)
    }

    pub async fn close(self) {
        _ = tokio::task::spawn_blocking(move || self.provider.shutdown_with_timeout(LAST_EXPORT)).await;
    }
}

impl Span {
    /// The error's text stays out, since it may quote the payload.
    pub fn end(mut self, outcome: &'static str, is_error: bool) {
        self.0.set_attribute(KeyValue::new("workrole.outcome", outcome));
        if is_error {
            self.0.set_attribute(KeyValue::new("error.type", outcome));
            self.0.set_status(Status::error(outcome));
        }
    }
}
