"""The base class of a fake cloud API on loopback."""

import json
import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer


class JsonApi:
    """A context manager that serves at `url`. On exit it raises any error of `handle_request`."""

    def __init__(self):
        self.address = "127.0.0.1"  # to listen on
        self.url = None
        self.requests = []  # method and target
        self.next_statuses = []  # override the next responses; None keeps the normal one
        self._errors = []

    def handle_request(self, method, target, headers, body):
        """Return the HTTP status code and the response body, which is sent as JSON."""
        raise NotImplementedError

    def _serve(self, request):
        body = request.rfile.read(int(request.headers.get("Content-Length", 0))).decode()
        self.requests.append((request.command, request.path))
        try:
            status, response_body = self.next_statuses and self.next_statuses.pop(0), {}
            if not status:
                status, response_body = self.handle_request(
                    request.command, request.path, request.headers, body
                )
        except Exception as error:
            traceback.print_exc()  # only the first error is raised on exit
            self._errors.append(error)
            status, response_body = 500, {}
        request.send_response(status)
        request.send_header("Content-Type", "application/json")
        request.end_headers()
        if status != 204:
            request.wfile.write(json.dumps(response_body).encode())

    def __enter__(self):
        serve = self._serve

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                serve(self)

            do_POST = do_DELETE = do_GET

            def log_message(self, *_):
                pass

        self._server = HTTPServer((self.address, 0), Handler)
        self.url = f"http://{self.address}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        if self._errors:
            raise self._errors[0]
