"""Just enough of Kubernetes' API, on loopback, for spark-submit to hand a driver's pod over."""

import contextlib
import http.server
import json
import threading


@contextlib.contextmanager
def serving(handler):
    """The URL of a server that ``handler`` answers for."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def api(created):
    """A handler that keeps each resource in ``created``, by its kind."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            resource = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            resource["metadata"]["uid"] = "1"
            created[resource["kind"]] = resource
            self._answer(201, resource)

        do_PATCH = do_PUT = do_POST

        def do_GET(self):
            self._answer(404, {"kind": "Status", "apiVersion": "v1", "code": 404})

        def _answer(self, status, body):
            data = json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    return Handler
