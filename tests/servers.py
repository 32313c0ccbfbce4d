"""Servers on the loopback interface that serve the current directory."""

import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit


class FileHandler(SimpleHTTPRequestHandler):
    """`python -m http.server`, with the headers that S3 sends and a log of the requests."""

    def send_head(self):
        self.server.requests.append(self)
        return self.create_response()

    def create_response(self):
        return super().send_head()

    def end_headers(self):
        self.send_header("ETag", '"0"')
        super().end_headers()

    def send_text(self, text):
        """Respond without a Content-Length, as for a generated page."""
        self.send_response(200)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


class NoIndexHandler(FileHandler):
    def list_directory(self, path):
        self.send_error(403)


class NginxIndexHandler(FileHandler):
    def list_directory(self, path):
        names = ["../", *(entry.name + "/" * entry.is_dir() for entry in Path(path).iterdir())]
        self.send_text("<pre>" + "\n".join(f'<a href="{name}">{name}</a>' for name in names))


class BucketHandler(FileHandler):
    """The GET, HEAD and ListObjectsV2 requests of S3 and GCS. A directory is a bucket."""

    def create_response(self):
        url = urlsplit(self.path)
        if "list-type" not in (query := parse_qs(url.query)):
            return super().create_response()
        (prefix,) = query["prefix"]
        entries = (
            f"<CommonPrefixes><Prefix>{prefix}{entry.name}/</Prefix></CommonPrefixes>"
            for entry in Path(url.path.lstrip("/"), prefix).glob("*/")
        )
        return self.send_text(f"<ListBucketResult>{''.join(entries)}</ListBucketResult>")


@contextmanager
def serve_directory(handler=FileHandler):
    """Yield a running server, with its `url` and the `requests` that it has received."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
