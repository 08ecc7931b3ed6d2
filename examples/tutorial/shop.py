"""The tutorial's shop: three orders, kept in memory. Run `python shop.py PORT`.

Like many real systems, it pays a refund each time that it is asked.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

TOKEN = "shop-secret"
ORDERS = {
    "1001": {"item": "Teapot", "total": 30, "refunds": [], "address": "1 Example Street"},
    "1002": {"item": "Lamp", "total": 45, "refunds": [], "address": "2 Example Street"},
    "1003": {"item": "Armchair", "total": 400, "refunds": [], "address": "3 Example Street"},
}
LOSES_ITS_ANSWER = "1002"


class Shop(BaseHTTPRequestHandler):
    def do_GET(self):
        """GET /orders/ID"""
        if order := self.find(self.path.removeprefix("/orders/")):
            self.answer(200, order)

    def do_POST(self):
        """POST /refunds, with {"order_id": ..., "amount": ...}"""
        refund = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if order := self.find(refund["order_id"]):
            order["refunds"].append(refund["amount"])
            if refund["order_id"] != LOSES_ITS_ANSWER:
                self.answer(201, {"refunded": refund["amount"]})

    def find(self, order_id):
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            self.answer(401, {"message": "The token is wrong."})
        elif order_id not in ORDERS:
            self.answer(404, {"message": "There is no such order."})
        else:
            return ORDERS[order_id]
        return None

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() + b"\n")


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Shop).serve_forever()
