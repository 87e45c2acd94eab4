"""What `/metrics` reports. No label holds text from a request."""

from __future__ import annotations

import prometheus_client as prometheus
from starlette.requests import Request
from starlette.responses import Response

_SECONDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.requests = prometheus.Counter(
            "lowbeam_requests", "Requests that have ended", ["route", "status"], registry=registry
        )
        self.seconds = prometheus.Histogram(
            "lowbeam_request_seconds",
            "From a request's start to its end",
            ["route"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.in_flight = prometheus.Gauge("lowbeam_requests_in_flight", "Requests that run or wait", registry=registry)
        self.tokens = prometheus.Counter(
            "lowbeam_tokens", "Tokens read and generated", ["model", "kind"], registry=registry
        )
        self.first_token = prometheus.Histogram(
            "lowbeam_first_token_seconds", "The wait for a first token", ["model"], buckets=_SECONDS, registry=registry
        )
        self.cache_bytes = prometheus.Gauge(
            "lowbeam_cache_bytes", "A generator's cache in use", ["model"], registry=registry
        )
        self.batch_rows = prometheus.Summary(
            "lowbeam_batch_rows", "The rows of each call of an engine or an embedder", ["model"], registry=registry
        )

    def report(self, _: Request) -> Response:
        return Response(prometheus.generate_latest(self._registry), media_type=prometheus.CONTENT_TYPE_LATEST)
