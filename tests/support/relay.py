"""Runs on a lab rig, as a bad line to its mirror: `relay.py EACH_BYTES ALL_BYTES`.

It drops each connection after the first number of bytes, and refuses every one after the second. Requests go to
/run/requests.
"""

import os
import select
import socket
import socketserver
import sys


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        left = int(sys.argv[1])
        if self.server.left <= 0:  # for good, since an outage would be waited out
            self.request.recv(1 << 16)
            self.request.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
            return
        with socket.create_connection(("127.0.0.1", 7080)) as mirror:
            while min(left, self.server.left) > 0:
                source = select.select([self.request, mirror], [], [])[0][0]
                data = source.recv(min(left, self.server.left, 1 << 16) if source is mirror else 1 << 16)
                if not data:
                    return
                if source is mirror:
                    self.request.sendall(data)
                    left, self.server.left = left - len(data), self.server.left - len(data)
                else:
                    mirror.sendall(data)
                    os.write(self.server.log, data)


socketserver.ThreadingTCPServer.allow_reuse_address = True
server = socketserver.ThreadingTCPServer(("127.0.0.1", 7081), Relay)
server.left, server.log = int(sys.argv[2]), os.open("/run/requests", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
if not os.fork():
    server.serve_forever()
