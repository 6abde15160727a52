"""Real servers on loopback, with the faults that servers have."""

import gzip
import io
import os
import threading
import traceback
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Handler(SimpleHTTPRequestHandler):
    """Python's own file server, which sends Last-Modified and no ETag, with ranges added."""

    def log_message(self, *_):
        pass

    def send_head(self):
        server, path = self.server, self.translate_path(self.path)
        server.asked.append((self.command, self.path, dict(self.headers)))
        fault = server.fault(self)
        if fault == "hang":
            server.over.wait()
        if fault in ("hang", "drop"):
            return None
        if isinstance(fault, int):
            self.send_response(fault)
            self.send_header("Content-Length", "0")
            self.end_headers()
            return None
        if not os.path.isfile(path):
            return super().send_head()
        with open(path, "rb") as file:
            content = file.read()
        zipped = server.gzip == "always" or (server.gzip and "gzip" in self.headers.get("Accept-Encoding", ""))
        content = gzip.compress(content, mtime=0) if zipped else content
        if ranged := server.ranges and "Range" in self.headers:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            whole, content = len(content), content[first : last + 1]
        self.send_response(206 if ranged else 200)
        headers = {
            "Content-Range": ranged and f"bytes {first}-{first + len(content) - 1}/{whole}",
            "Content-Length": server.sizes and str(len(content)),
            "Content-Encoding": zipped and "gzip",
            "Content-Type": server.kind,
            "Last-Modified": server.dates and self.date_time_string(os.path.getmtime(path)),
        }
        for name, value in headers.items():
            if value:
                self.send_header(name, value)
        self.end_headers()
        server.sent += len(content) * (self.command == "GET")
        return io.BytesIO(content[: len(content) // 2] if fault == "cut" else content)


@contextmanager
def web_server(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder), bind_and_activate=False) as server:
        server.request_queue_size = 64
        server.server_bind(), server.server_activate()
        server.handle_error = lambda *_: None  # clients hang up on what they do not want
        server.ranges = server.sizes = server.dates = True
        server.gzip, server.kind, server.fault = False, "application/octet-stream", lambda request: None
        server.asked, server.sent, server.over = [], 0, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


@contextmanager
def ftp_server(folder, user, password):
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.ioloop import IOLoop
    from pyftpdlib.servers import FTPServer

    handler = type("Handler", (FTPHandler,), {"authorizer": DummyAuthorizer(), "auth_failed_timeout": 0.001})
    handler.authorizer.add_user(user, password, str(folder))
    server, over = FTPServer(("127.0.0.1", 0), handler, IOLoop()), threading.Event()
    server.drop = threading.Event()

    def serve():
        while not over.is_set():
            server.ioloop.loop(0.01, blocking=False)
            if server.drop.is_set():
                for client in [each for each in server.ioloop.socket_map.values() if isinstance(each, handler)]:
                    client.close()
                server.drop.clear()
        server.close_all()

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    yield server
    over.set()
    thread.join()


def in_a_fork(check):
    """Whether `check()` is true in a forked process."""
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if check() else 1)
        except BaseException:
            traceback.print_exc()
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


def all_that_is_said(error):
    """By an error, its notes, and every error that it holds on to, shown or not."""
    words = "".join(traceback.format_exception_only(error)) + repr(error) + repr(vars(error))
    return words + "".join(all_that_is_said(each) for each in (error.__cause__, error.__context__) if each)
