//! One OTLP span an admission, as a child of the API server's.

use std::time::{Duration, SystemTime};

use axum::http::HeaderMap;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{Span, SpanKind, Tracer, TracerProvider};
use opentelemetry::{Key, KeyValue};
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

/// How OpenTelemetry's specification begins the name of a service that has none.
const UNNAMED: &str = "unknown_service";

#[derive(Clone)]
pub struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

impl Traces {
    /// Call it outside the async runtime: the exporter has a blocking client on a thread of its own.
    pub fn start(endpoint: &str) -> anyhow::Result<Self> {
        let url = format!(
            "{}/v1/traces",
            endpoint
                .trim_end_matches('/')
                .trim_end_matches("/v1/traces")
        );
        let exporter = SpanExporter::builder()
            .with_http()
            .with_endpoint(url)
            .build()?;
        let provider = SdkTracerProvider::builder()
            .with_resource(resource())
            .with_batch_exporter(exporter)
            .build();
        Ok(Self {
            tracer: provider.tracer(env!("CARGO_PKG_NAME")),
            provider,
        })
    }

    /// Records a request that has just been answered.
    pub fn record(
        &self,
        route: &'static str,
        headers: &HeaderMap,
        took: Duration,
        status: u16,
        verdict: &'static str,
    ) {
        let parent = TraceContextPropagator::new().extract(&Headers(headers));
        let attributes = [
            KeyValue::new("http.route", route),
            KeyValue::new("http.response.status_code", i64::from(status)),
            KeyValue::new("admission.verdict", verdict),
        ];
        let span = self
            .tracer
            .span_builder(route)
            .with_kind(SpanKind::Server)
            .with_attributes(attributes);
        span.with_start_time(SystemTime::now() - took)
            .start_with_context(&self.tracer, &parent)
            .end();
    }

    /// Sends what is still queued.
    pub fn finish(self) {
        _ = self.provider.shutdown_with_timeout(Duration::from_secs(2));
    }
}

/// Who sends the spans. `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES` beat our own name.
fn resource() -> Resource {
    let detected = Resource::builder().build();
    let is_named = detected
        .get(&Key::from_static_str("service.name"))
        .is_some_and(|name| !name.as_str().starts_with(UNNAMED));
    if is_named {
        return detected;
    }
    Resource::builder()
        .with_service_name(env!("CARGO_PKG_NAME"))
        .build()
}

struct Headers<'a>(&'a HeaderMap);

impl Extractor for Headers<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(|name| name.as_str()).collect()
    }
}
