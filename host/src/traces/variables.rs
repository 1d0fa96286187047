//! The `OTEL_*` variables that the SDK reads otherwise than their specification says: an empty one is unset, a word may
//! be in any case, and a resource's keys and values are percent-encoded.

use std::{collections::HashMap, time::Duration};

use opentelemetry::KeyValue;
use opentelemetry_sdk::{Resource, resource::TelemetryResourceDetector, trace::Sampler};
use percent_encoding::percent_decode_str;

const USUAL_TIMEOUT: Duration = Duration::from_secs(10);
/// Stands for no limit.
const LONGEST_TIMEOUT: Duration = Duration::from_millis(i32::MAX as u64);

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub(super) fn of_exporter(key: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{key}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{key}")))
}

pub(super) fn endpoint() -> String {
    variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").unwrap_or_else(|| {
        let base = variable("OTEL_EXPORTER_OTLP_ENDPOINT").unwrap_or("http://localhost:4318".into());
        format!("{}/v1/traces", base.trim_end_matches('/'))
    })
}

/// The exporter decodes the values.
pub(super) fn headers() -> HashMap<String, String> {
    let list = of_exporter("HEADERS").unwrap_or_default();
    pairs(&list).map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

pub(super) fn timeout() -> Duration {
    match of_exporter("TIMEOUT").and_then(|millis| millis.parse().ok()) {
        None => USUAL_TIMEOUT,
        Some(0) => LONGEST_TIMEOUT,
        Some(millis) => Duration::from_millis(millis).min(LONGEST_TIMEOUT),
    }
}

/// Each source of the service's name overrides the one before.
pub(super) fn resource() -> Resource {
    let list = variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Resource::builder_empty()
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_service_name("workrole")
        .with_attributes(pairs(&list).map(|(key, value)| KeyValue::new(decoded(key), decoded(value))))
        .with_attributes(variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)))
        .build()
}

/// The SDK warns of a name that it does not know, which leaves the default.
pub(super) fn sampler() -> Sampler {
    let name = variable("OTEL_TRACES_SAMPLER").unwrap_or_default().to_lowercase();
    let ratio = variable("OTEL_TRACES_SAMPLER_ARG").and_then(|ratio| ratio.parse().ok());
    let ratio = Sampler::TraceIdRatioBased(ratio.filter(|ratio| (0.0..=1.0).contains(ratio)).unwrap_or(1.0));
    match name.as_str() {
        "always_on" => Sampler::AlwaysOn,
        "always_off" => Sampler::AlwaysOff,
        "traceidratio" => ratio,
        "parentbased_always_off" => Sampler::ParentBased(Box::new(Sampler::AlwaysOff)),
        "parentbased_traceidratio" => Sampler::ParentBased(Box::new(ratio)),
        _ => Sampler::ParentBased(Box::new(Sampler::AlwaysOn)),
    }
}

fn pairs(list: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = list.split(',').filter_map(|pair| pair.split_once('='));
    pairs.map(|(key, value)| (key.trim(), value.trim())).filter(|(key, value)| !key.is_empty() && !value.is_empty())
}
