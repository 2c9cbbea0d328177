"""`ringwood serve` on loopback, with one client and with sixteen. Linux only."""

import argparse
import contextlib
import http.client
import json
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from workloads import DECODER

TOPICS = "rain bread trains owls chess glass rivers tea bees maps salt kites moss clocks wool stars".split()  # noqa: SIM905
TOKENS = 64
CHAT = "/v1/chat/completions"


@contextlib.contextmanager
def server(*command: str):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = psutil.Popen(
        [str(Path(sys.executable).with_name(command[0])), *command[1:], "--host=127.0.0.1", f"--port={port}"]
    )
    try:
        while process.poll() is None:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.2)
        yield process, port
    finally:
        process.kill()


def post(port: int, body: dict | bytes, path: str = CHAT, *, leaves: bool = False) -> tuple[int | str, bytes]:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=600)) as connection:
        data = body if isinstance(body, bytes) else json.dumps(body)
        with contextlib.suppress(ConnectionError):  # The server may refuse before it has read it all.
            connection.request("POST", path, data, {"Content-Type": "application/json"})
        if leaves:
            return "left", b""
        response = connection.getresponse()
        return response.status, response.read()


def question(model: str, topic: str, **options: object) -> dict:
    asked = [{"role": "user", "content": f"Write a long story about {topic}."}]
    return {"model": model, "messages": asked, "max_tokens": TOKENS, "temperature": 0} | options


def speed(port: int, model: str) -> str:
    def tokens_a_second(clients: int, requests: int) -> float:
        start = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            answers = list(
                pool.map(lambda topic: post(port, question(model, topic))[1], (TOPICS * 2)[:requests])
            )
        return sum(json.loads(a)["usage"]["completion_tokens"] for a in answers) / (
            time.perf_counter() - start
        )

    tokens_a_second(1, 1)
    one, many = tokens_a_second(1, 3), tokens_a_second(16, 16)
    return f"{one:.0f} tokens a second for one client, {many:.0f} for 16, {many / one:.1f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "side", choices=["ringwood", "transformers"], help="the latter needs transformers[serving]"
    )
    parser.add_argument("--model", default=DECODER)
    args, others = parser.parse_known_args()  # Any other options are the server's.
    if args.side == "transformers":
        others = ["--device=cpu", "--dtype=float32", *others]
    with server(args.side, "serve", args.model, *others) as (_, port):
        print(f"{args.side} serve: {speed(port, args.model)}")


if __name__ == "__main__":
    main()
