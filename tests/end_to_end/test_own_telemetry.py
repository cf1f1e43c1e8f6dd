"""Telemetry to the user's own servers is outside the verdict, and what only looks like it is not."""

from concurrent.futures import ThreadPoolExecutor

import grpc

TRACED = """
    import grpc
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub
    from opentelemetry.sdk.trace import TracerProvider

    span = TracerProvider().get_tracer("shop").start_span("first name")
    span.end()
    for _ in range(1):
        print(OTLPSpanExporter(URL + "/api/public/otel/v1/traces").export([span]))
        stub = TraceServiceStub(grpc.insecure_channel("ADDRESS"))
        print(stub.Export(encode_spans([span]), timeout=30).partial_success.rejected_spans)
    call("/api/public/ingestion", {"batch": [{"type": "trace-create", "body": "first name"}]})
    call("/api/7/envelope/", "first name", {"X-Sentry-Auth": "Sentry sentry_version=7"})
    call("/v2/rerank", headers={"X-Fern-Platform": "first name"})

    call("/v1/logs", {"amount": 10})
    call("/api/8/envelope/", {"amount": 11})
    call("/api/public/ingestion", {"batch": [{"amount": 12}]})
"""


def test_telemetry_is_known_by_its_path_and_protocol(project, server):
    exported = []
    export = grpc.unary_unary_rpc_method_handler(lambda sent, _: exported.append(sent) or b"")
    name = "opentelemetry.proto.collector.trace.v1.TraceService"
    handler = grpc.method_handlers_generic_handler(name, {"Export": export})
    collector = grpc.server(ThreadPoolExecutor(1), [handler])
    address = f"127.0.0.1:{collector.add_insecure_port('127.0.0.1:0')}"
    del project.env["OTEL_SDK_DISABLED"]
    collector.start()
    try:
        recording = project.record_python(TRACED.replace("ADDRESS", address))
        assert recording.stdout == "SpanExportResult.SUCCESS\n0\n"
        assert "not recorded" not in recording.stderr
        server.requests.clear()
        project.edit("agent.py", "first name", "second name")
        report = project.replay("--code", "current")
    finally:
        collector.stop(0)
    assert (len(exported), b"first name" in exported[0], server.requests) == (1, True, [])
    assert [found["reason"] for found in report["tolerated"]] == ["telemetry"] * 8

    for amount in (10, 11, 12):
        project.edit("agent.py", f'"amount": {amount}', f'"amount": {amount}00')
    assert [found["replayed"] for found in project.diverges()] == [1000, 1100, 1200]
