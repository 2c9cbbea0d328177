"""`ringwood serve` on loopback: one client beside sixteen, and a long mix of good and bad requests.

Linux only.
"""

import argparse
import contextlib
import http.client
import json
import random
import socket
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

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


def soak(process: psutil.Process, port: int, model: str) -> None:
    def request(index: int) -> int | str:
        rng = random.Random(index)
        good = question(model, rng.choice(TOPICS), max_tokens=rng.randint(1, 3), stream=rng.random() < 0.5)
        junk = rng.choice([None, -1, 1e300, "", "猫", [], [[]], {}, {"a": None}, True, 2**70])
        damaged = bytearray(json.dumps(good).encode())
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        bodies = [
            good,
            good
            | {rng.choice(["messages", "temperature", "top_p", "top_k", "stop", "seed", "n", "tools"]): junk},
            good | {"messages": [{"role": "user", "content": junk}]},
            good | {"messages": [{"role": "user", "content": "a " * 20_000}]},
            bytes(damaged),
            rng.randbytes(200),
            b" " * 2**21,
        ]
        return post(
            port, rng.choice(bodies), rng.choice([CHAT, CHAT, "/v1/completions"]), leaves=rng.random() < 0.05
        )[0]

    statuses, memory = Counter(), []
    with ThreadPoolExecutor(16) as pool:
        for start in range(0, 2000, 500):
            statuses.update(pool.map(request, range(start, start + 500)))
            memory.append(round(process.memory_info().rss / 1e6))
    print(f"statuses {dict(statuses)}; MB after each 500 requests {memory}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["speed", "peer", "soak"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    args, others = parser.parse_known_args()
    if args.measure == "peer":  # It needs transformers[serving], and takes any other options given here.
        with server("transformers", "serve", args.model, "--device=cpu", "--dtype=float32", *others) as (
            _,
            port,
        ):
            print(f"transformers serve: {speed(port, args.model)}")
        return
    with server("ringwood", "serve", args.model) as (process, port):
        print(f"Ringwood: {speed(port, args.model)}") if args.measure == "speed" else soak(
            process, port, args.model
        )


if __name__ == "__main__":
    main()
