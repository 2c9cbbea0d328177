"""2,000 good and bad requests to `ringwood serve`, on loopback: their statuses, and its memory.

Linux only.
"""

import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
from serving import CHAT, TOPICS, post, question, server
from workloads import DECODER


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


if __name__ == "__main__":
    with server("ringwood", "serve", DECODER) as (process, port):
        soak(process, port, DECODER)
