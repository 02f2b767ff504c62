"""A moto server, and before it a proxy that adds delay and faults. Both listen on loopback alone."""

import http.client
import http.server
import logging
import os
import threading
import time
from contextlib import contextmanager, suppress
from unittest import mock

import s3fs
from moto.server import ThreadedMotoServer

HOST = "127.0.0.1"
FAULTS = ("503", "500", "dropped", "cut short")
CODES = {403: "AccessDenied", 500: "InternalError", 503: "SlowDown"}


class Proxy(http.server.ThreadingHTTPServer):
    """`url` is its own address. `store` is a file system that goes straight to the server, at `store_url`."""

    request_queue_size = 128

    def __init__(self, store_port):
        super().__init__((HOST, 0), _Handler)
        self.store_port = store_port
        self.url, self.store_url = f"http://{HOST}:{self.server_port}", f"http://{HOST}:{store_port}"
        self.lock = threading.Lock()
        self.at_once = 0
        self._behave()
        self._reset_counts()

    def _behave(self, delay=0, fail_every=0, faults=FAULTS, refuse=lambda method, path: False):
        self.delay, self.fail_every, self.faults, self.refuse = delay, fail_every, faults, refuse

    def _reset_counts(self):
        self.requests = self.failed = self.most_at_once = self.bytes_sent = 0

    @contextmanager
    def behaving(self, **how):
        """Count from zero, and misbehave as `_behave` allows. What `refuse` accepts is answered with 403."""
        self._reset_counts()
        self._behave(**how)
        try:
            yield
        finally:
            self._behave()

    @contextmanager
    def serving(self):
        """Count a request while it waits, and yield its fault, if it is to have one."""
        with self.lock:
            self.requests += 1
            self.at_once += 1
            self.most_at_once = max(self.most_at_once, self.at_once)
            is_failing = bool(self.fail_every) and self.requests % self.fail_every == 0
            self.failed += is_failing
            fault = self.faults[self.failed % len(self.faults)] if is_failing else None
        try:
            yield fault
        finally:
            with self.lock:
                self.at_once -= 1


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with proxy.serving() as fault:
            time.sleep(proxy.delay)
            status = 403 if proxy.refuse(self.command, self.path) else {"503": 503, "500": 500}.get(fault)
            status, headers, contents = self._error(status) if status else self._forward(body)
        # A dropped request has taken effect, which is the harder case for one that writes.
        self.close_connection = fault in ("dropped", "cut short")
        if fault == "dropped":
            return
        proxy.bytes_sent += len(contents)
        with suppress(ConnectionError):
            self.send_response_only(status)
            for name, value in ({"content-length": len(contents)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(contents[: len(contents) // 2] if fault == "cut short" else contents)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def _error(self, status):
        text = f"<Error><Code>{CODES[status]}</Code><Message>{CODES[status]}</Message></Error>"
        return status, {}, b"" if self.command == "HEAD" else text.encode()

    def _forward(self, body):
        connection = http.client.HTTPConnection(HOST, self.server.store_port, timeout=60)
        try:
            headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
            connection.request(self.command, self.path, body, headers)
            reply = connection.getresponse()
            headers = {name.lower(): value for name, value in reply.getheaders() if name.lower() != "connection"}
            return reply.status, headers, reply.read()
        finally:
            connection.close()

    def log_message(self, *_):
        pass


@contextmanager
def proxied_store():
    """A Proxy before a store with the empty bucket `data`. Meanwhile every s3:// URL leads to the proxy."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(HOST, 0, verbose=False)
    server.start()
    proxy = Proxy(server.get_host_and_port()[1])
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "FSSPEC_"))}
    environment |= {
        "AWS_ENDPOINT_URL": proxy.url,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": HOST,
    }
    try:
        with mock.patch.dict(os.environ, environment, clear=True), mock.patch.dict("fsspec.config.conf", clear=True):
            s3fs.S3FileSystem.clear_instance_cache()
            proxy.store = s3fs.S3FileSystem(endpoint_url=proxy.store_url, use_listings_cache=False)
            proxy.store.call_s3("create_bucket", Bucket="data")
            yield proxy
            proxy.store.rm("data", recursive=True)  # moto's buckets outlive its server.
    finally:
        s3fs.S3FileSystem.clear_instance_cache()
        proxy.shutdown()
        proxy.server_close()
        server.stop()
