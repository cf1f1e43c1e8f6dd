"""Plays the payment service in development, at PAYMENTS_ADDRESS. It prints each refund."""

import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc

from support_desk.protos import payments_pb2_grpc
from support_desk.protos.payments_pb2 import RefundReply, RefundRequest


class Payments(payments_pb2_grpc.PaymentsServicer):
    def Refund(self, request: RefundRequest, context: grpc.ServicerContext) -> RefundReply:
        print(f"order {request.order_id}: {request.amount_cents} cents", flush=True)
        return RefundReply(refund_id=f"re_{uuid.uuid4().hex[:12]}")


if __name__ == "__main__":
    server = grpc.server(ThreadPoolExecutor())
    payments_pb2_grpc.add_PaymentsServicer_to_server(Payments(), server)
    server.add_insecure_port(os.environ["PAYMENTS_ADDRESS"])
    server.start()
    server.wait_for_termination()
