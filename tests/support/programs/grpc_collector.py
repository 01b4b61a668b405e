"""Takes OTLP over gRPC on loopback, and hands each request to the HTTP collector at the URL that it is given.

It prints its port, and serves until its input ends. It is a process of its own, since other tests fork.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, build_opener

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc


class Service(trace_service_pb2_grpc.TraceServiceServicer):
    def Export(self, request, context):
        build_opener(ProxyHandler({})).open(f"{sys.argv[1]}/v1/traces", request.SerializeToString()).close()
        return trace_service_pb2.ExportTraceServiceResponse()


server = grpc.server(ThreadPoolExecutor(1))
trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Service(), server)
port = server.add_insecure_port("127.0.0.1:0")
server.start()
print(port, flush=True)
sys.stdin.read()
server.stop(None)
