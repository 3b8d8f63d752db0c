"""The server's fairness, with a model whose work the test controls."""

import asyncio
import signal
import socket
import threading
from select import select

import psutil
import pytest
import requests
from conftest import answers, eventually, free_port, started

from fsqa import InputError, progress
from fsqa.answering.options import AnswerOptions
from fsqa.serving.batching import Batcher


class Endless:
    """Works on "large" for as long as it is let, and refuses "bad"."""

    def __init__(self):
        self.batches, self.working = [], threading.Event()

    def predict(self, examples, top_k):
        self.batches.append(examples)
        if "bad" in examples:
            raise InputError("bad")
        try:
            with progress.bar("", 1) as advance:
                while "large" in examples:
                    self.working.set()
                    advance(0)
        finally:
            if "large" in examples:
                self.working.clear()
        return [{"answer": example, "confidence": 1} for example in examples]


def test_small_requests_pass_a_large_one_together_and_an_abandoned_one_stops():
    model = Endless()

    async def scene():
        batcher = Batcher(model)
        large = asyncio.create_task(batcher.get([("large", AnswerOptions())], 10**6))
        await asyncio.to_thread(model.working.wait)
        for names in (["a", "b", "c"], ["d", "bad"]):
            asked = (batcher.get([(name, AnswerOptions())], 10) for name in names)
            found = await asyncio.gather(*asked, return_exceptions=True)
            assert found[0][0]["answer"] == names[0] and names in model.batches
        assert isinstance(found[1], InputError) and not large.done()
        large.cancel()
        with pytest.raises(asyncio.CancelledError):
            await large

    asyncio.run(scene())
    eventually(lambda: not model.working.is_set())


@pytest.mark.slow
def test_the_server_drops_a_request_whose_client_left_and_stops_on_ctrl_c(tiny):
    port, body = free_port(), b'{"question": "Q", "context": "%s"}' % (b"a " * 490_000)
    body = b"[%s, %s]" % (body, body.replace(b"a ", b"b "))
    head = b"POST /invocations HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(
        body
    )
    small = {"question": "Q", "context": "C"}
    with started("model", "serve", tiny(), "--port", port) as server:
        eventually(lambda: answers(f"http://127.0.0.1:{port}/ping"))
        for leaves in (True, False):
            clients = [socket.create_connection(("127.0.0.1", port)) for _ in range(8)]
            for client in clients:
                client.sendall(head + body)
            assert requests.post(f"http://127.0.0.1:{port}/invocations", json=small).ok
            assert not select(clients, [], [], 0)[0]
            if leaves:
                for client in clients:
                    client.close()
                eventually(lambda: psutil.Process(server.pid).cpu_percent(0.3) < 10, 30)
        server.send_signal(signal.SIGINT)
        assert "Traceback" not in server.communicate(timeout=30)[1]
        assert not any(b"predictions" in client.recv(1000) for client in clients)
