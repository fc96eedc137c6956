import os
import signal
import socket
import threading
from http.client import HTTPConnection

import uvicorn
from serving import answer, load

session = load()


async def app(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": answer(session, int(scope["path"][1:])).encode()})


def call_then_stop():
    connection = HTTPConnection(*listener.getsockname())
    for number in range(10):
        connection.request("GET", f"/{number}")
        print(connection.getresponse().read(), flush=True)
    os.kill(os.getpid(), signal.SIGTERM)


listener = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=call_then_stop).start()
uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="warning")).run([listener])
