"""An HTTP service that follows a live trainer, under a load test. Needs aiohttp.

The trainer publishes a whole model into a folder: its tables, and its dense weights as `arrays`.
The server takes each file as it appears, and scores each request with exactly one version. The load
test reports its latency and how stale it is, and checks each answer against the trainer's own.
"""

import argparse
import asyncio
import itertools
import logging
import multiprocessing
import socket
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import numpy as np
from aiohttp import web

import ndtable as nt

DIM, IDS, FILES_IN_A_CHAIN = 16, 500_000, 40
REQUESTS, ROWS = 64, 16
"""The load test sends this many different requests, of this many rows, again and again."""


class Answer(NamedTuple):
    request: int
    version: int
    scores: list[float]
    latency: float
    age: float
    """The seconds from the start of its version's `publish` to its arrival at the client."""


def draw_batch(rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
    ids = rng.zipf(1.1, (rows, 7)) % IDS
    return {"user": ids[:, 0], "item": ids[:, 1], "history": ids[:, 2:]}


def predict(vectors: np.ndarray, dense: Mapping[str, Any]) -> np.ndarray:
    return 1 / (1 + np.exp(-(vectors @ dense["weight"] + dense["bias"])))


def files_in(folder: Path) -> list[Path]:
    """The last full file, and the deltas that follow it."""
    files = sorted(path for path in folder.iterdir() if path.suffix in (".full", ".delta"))
    return files[max(at for at, path in enumerate(files) if path.suffix == ".full") :]


def catch_up(replica: nt.Replica, folder: Path) -> float:
    """Applies the new files, and gives the seconds to wait before looking again."""
    try:
        for path in files_in(folder):
            if int(path.stem) > replica.arrays["version"]:
                replica.apply(path)
    except (OSError, nt.Error) as error:
        logging.warning("Still serving version %s: %s", replica.arrays["version"], error)
        return 0.5
    return 0.005


async def follow(replica: nt.Replica, folder: Path) -> None:
    """Takes the files on another thread, so that requests go on meanwhile."""
    while True:
        await asyncio.sleep(await asyncio.to_thread(catch_up, replica, folder))


def application(folder: Path) -> web.Application:
    replica = nt.Replica(files_in(folder)[0])
    catch_up(replica, folder)

    async def following(_: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(follow(replica, folder))
        yield
        task.cancel()

    async def score(request: web.Request) -> web.Response:
        try:
            vectors, arrays = replica.lookup(await request.json(), return_arrays=True)
        except (ValueError, nt.Error) as error:
            return web.json_response({"error": str(error)}, status=400)
        facts = {name: arrays[name].item() for name in ("version", "published_at")}
        return web.json_response({"scores": predict(vectors, arrays).tolist(), **facts})

    app = web.Application()
    app.router.add_post("/score", score)
    app.cleanup_ctx.append(following)
    return app


def serve(folder: Path, listener: socket.socket) -> None:
    web.run_app(application(folder), sock=listener, print=None)


def delete(path: Path) -> bool:
    """Whether it went. Windows may keep a file while a server that has fallen behind maps it."""
    try:
        path.unlink()
    except PermissionError:
        return False
    return True


def train(folder: Path, interval: float, probe: dict[str, np.ndarray]) -> Iterator[np.ndarray]:
    """Learns made-up clicks. After each publish it yields its own scores for `probe`."""
    items = nt.EmbeddingTable("int64", DIM, max_rows=100_000)
    features = nt.EmbeddingCollection(
        {"user": "int64", "item": items, "history": items},
        DIM,
        pool={"history": "mean"},
        max_rows=100_000,
    )
    optimizer, rng = nt.optim.Adagrad(lr=0.05), np.random.default_rng(0)
    dense = {"weight": rng.normal(0, 0.1, features.output_dim), "bias": 0.0}
    stale: list[Path] = []
    for version in itertools.count():
        is_full = version % FILES_IN_A_CHAIN == 0
        path = folder / f"{version:09}.{'full' if is_full else 'delta'}"
        arrays = {**dense, "version": version, "published_at": time.time()}
        features.publish(path, full=is_full, arrays=arrays)
        stale += folder.glob(f"{version - 2 * FILES_IN_A_CHAIN:09}.*")
        stale = [old for old in stale if not delete(old)]
        yield predict(features.lookup(probe), dense)

        due = time.monotonic() + interval
        while time.monotonic() < due:
            batch = draw_batch(rng, 1024)
            clicks = rng.random(1024) < 0.5 + np.sin(batch["user"]) / 4 + np.cos(batch["item"]) / 4
            vectors = features.lookup(batch, training=True)
            errors = (predict(vectors, dense) - clicks) / len(clicks)
            features.update(batch, np.outer(errors, dense["weight"]), optimizer)
            dense["weight"] -= 0.1 * errors @ vectors
            dense["bias"] -= 0.1 * errors.sum()


async def ask(url: str, bodies: list[Any], seconds: float) -> list[Answer]:
    """One client, which sends a request as soon as it has the last one's answer."""
    answers: list[Answer] = []
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        async with session.post(url, json=bodies[0]):  # which waits for the server to start
            end = time.perf_counter() + seconds
        while (start := time.perf_counter()) < end or not answers:
            number = len(answers) % len(bodies)
            async with session.post(url, json=bodies[number]) as response:
                got = await response.json()
            latency, age = time.perf_counter() - start, time.time() - got["published_at"]
            answers.append(Answer(number, got["version"], got["scores"], latency, age))
    return answers


def load_test(url: str, probe: dict[str, np.ndarray], clients: int, seconds: float) -> list[Answer]:
    bodies = [
        {name: column[start : start + ROWS].tolist() for name, column in probe.items()}
        for start in range(0, REQUESTS * ROWS, ROWS)
    ]

    async def ask_together() -> list[list[Answer]]:
        return await asyncio.gather(*(ask(url, bodies, seconds) for _ in range(clients)))

    return list(itertools.chain(*asyncio.run(ask_together())))


def report(answers: list[Answer], expected: list[np.ndarray], seconds: float) -> None:
    requests, versions, scores, latencies, ages = zip(*answers, strict=True)
    print(f"{len(answers):,} requests of {ROWS} rows, or {len(answers) / seconds:,.0f} a second")
    print(f"They saw {len(set(versions))} of the trainer's {len(expected)} versions")
    for name, times in [("Latency", latencies), ("Staleness", ages)]:
        median, tail, worst = np.percentile(times, [50, 99, 100]) * 1000
        print(f"{name}: median {median:.1f} ms, p99 {tail:.1f} ms, worst {worst:.1f} ms")
    own = np.reshape(expected, (-1, REQUESTS, ROWS))[versions, requests]
    if not np.allclose(scores, own, rtol=0, atol=1e-12):
        raise SystemExit("An answer is not what the trainer gave at its version")
    print("Every answer is what the trainer gave at its version")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=6, help="of the load test (default: 6)")
    parser.add_argument("--clients", type=int, default=4, help="that ask at once (default: 4)")
    parser.add_argument(
        "--interval", type=float, default=0.05, help="seconds between files (default: 0.05)"
    )
    options = parser.parse_args()
    if not 0 < options.interval <= options.seconds < np.inf:
        parser.error("--interval must be above 0, and no more than a finite --seconds")
    if options.clients < 1:
        parser.error("--clients must be at least 1")

    probe = draw_batch(np.random.default_rng(1), REQUESTS * ROWS)
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1, spawn) as pool:
        versions = train(Path(name), options.interval, probe)
        expected = [next(versions)]
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/score"
            server = spawn.Process(target=serve, args=(Path(name), listener))
            server.start()
        try:
            body = '{"user": [1], "item": [2], "history": [[3, 4]]}'
            print(f"Serving for {options.seconds:g} s. Try: curl {url} -d '{body}'", flush=True)
            answers = pool.submit(load_test, url, probe, options.clients, options.seconds)
            while not answers.done():
                expected.append(next(versions))
        finally:
            server.terminate()
            server.join()
    report(answers.result(), expected, options.seconds)


if __name__ == "__main__":
    main()
