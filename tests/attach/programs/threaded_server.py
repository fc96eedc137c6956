import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from serving import answer, load

session = load()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        try:
            body = answer(session, int(self.path[1:])) if self.path[1:] else session.run(None, {"y": [1]})
        except ValueError as error:
            body = repr(error)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass


def fetch(path):
    connection = HTTPConnection(*server.server_address)
    connection.request("GET", f"/{path}")
    return connection.getresponse().read().decode()


with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, ThreadPoolExecutor(4) as clients:
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    answers = list(clients.map(fetch, ["", *range(40)]))
    server.shutdown()
print(answers)
Path("answers.txt").write_text("\n".join(answers))
