"""`mode=serve` under load, with MiniLM in int8, beside Transformers' pipeline behind the same routes.

`python benchmarks/http_server.py PYTHON [REQUESTS]`. The clients share the machine's cores with the server.
"""

import asyncio
import json
import os
import re
import select
import socket
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager

CLIENTS = 32
REQUEST = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s"
BAD_BODIES = (b"{", b'{"inputs": 7}', b'{"inputs": {"body": "a"}}')


def serve_pipeline(folder):
    import transformers
    import uvicorn

    from experiments.serving import inference_api, routes

    pipeline = transformers.pipeline("text-classification", folder, device="cpu", top_k=None)

    def predict(texts):
        found = pipeline(list(texts), batch_size=len(texts))
        return [
            {"label": own[0]["label"], "probabilities": {e["label"]: e["score"] for e in own}}
            for own in found
        ]

    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"Serving on http://127.0.0.1:{listener.getsockname()[1]}/", file=sys.stderr, flush=True)
    app = routes.application(predict, inference_api.DIALECTS["classes"], "")
    uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])


@contextmanager
def started(line, **options):
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            ports = (re.search(r"Serving on .*:(\d+)", text) for text in process.stderr)
            yield int(next(filter(None, ports))[1]), process.pid
        finally:
            process.terminate()


def load(port, bodies, clients, check=lambda *_: None):
    """Each request's seconds, and the seconds of all. `check` gets a request's number, status and answer."""
    numbered, seconds = enumerate(bodies), []

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number, body in numbered:
            began = time.perf_counter()
            writer.write(REQUEST % (len(body), body))
            head = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            seconds.append(time.perf_counter() - began)
            check(number, int(head[9:12]), answer)
        writer.close()

    async def all_clients():
        await asyncio.gather(*(client() for _ in range(clients)))

    began = time.perf_counter()
    asyncio.run(all_clients())
    return seconds, time.perf_counter() - began


def soak(port, pid, bodies, expected, count):
    import psutil

    wrong, memory = [], []

    def check(number, status, answer):
        if number % 10 == 9:
            is_right = status == 422
        else:
            scores = {each["label"]: each["score"] for each in json.loads(answer)[0]}
            is_right = status == 200 and scores == expected[number % len(bodies)]["probabilities"]
        wrong.extend([] if is_right else [number])
        if (number + 1) % (count // 5) == 0:
            memory.append(f"{psutil.Process(pid).memory_info().rss / 1e6:.0f}")

    sent = (BAD_BODIES[n % 3] if n % 10 == 9 else bodies[n % len(bodies)] for n in range(count))
    load(port, sent, CLIENTS, check)
    print(
        f"{count:,} requests, a tenth of them bad: {len(wrong)} wrong answers; MB by fifths: "
        f"{', '.join(memory)}"
    )


def beside_the_largest(port, pid, texts):
    """How long one line waits beside 8 MB, and how long the server works on after that client has left."""
    import psutil

    words, process = " ".join(texts).encode("ascii", "ignore").decode(), psutil.Process(pid)
    for count in (1, 256):
        body = json.dumps({"inputs": [(words * 50)[: 7_990_000 // count]] * count}).encode()
        with socket.create_connection(("127.0.0.1", port)) as large:
            large.sendall(REQUEST % (len(body), body))
            waits, began = [], time.perf_counter()
            while not select.select([large], [], [], 0.1)[0] and time.perf_counter() < began + 8:
                waits += load(port, [b'{"inputs": "Where is my card?"}'], 1)[0]
        left = time.perf_counter()
        while process.cpu_percent(0.2) > 10:
            pass
        print(
            f"Beside 8 MB in {count} texts, one line waits at most {max(waits):.2f} s. "
            f"The server is idle {time.perf_counter() - left:.1f} s after their client has left",
            flush=True,
        )


def measure(folder, texts, rounds, requests=0):
    """Returns the texts a second that all clients get together."""
    import experiments

    from commands import command

    model, bodies = experiments.load(folder), [json.dumps({"inputs": text}).encode() for text in texts]
    expected, direct = model.predict(texts), []
    for text in texts * 4:
        began = time.perf_counter()
        model.predict([text])
        direct.append(time.perf_counter() - began)
    began = time.perf_counter()
    model.predict(texts * rounds)
    in_batches = rounds * len(texts) / (time.perf_counter() - began)
    print(f"{folder.name}: {len(direct) / sum(direct):.0f} texts/s one by one, {in_batches:.0f} all at once")
    del model
    began = time.perf_counter()
    with started(command("mode=serve", f"run={folder}", "port=0")) as (port, pid):
        load(port, bodies[:1], 1)
        print(f"From the command to the first answer: {time.perf_counter() - began:.1f} s")
        waits = 1000 * statistics.median(load(port, bodies * 4, 1)[0]), 1000 * statistics.median(direct)
        print("One client waits {:.1f} ms, and a direct call takes {:.1f} ms".format(*waits))
        rate = rounds * len(texts) / load(port, bodies * rounds, CLIENTS)[1]
        print(f"{CLIENTS} clients: {rate:.0f} texts/s, {rate / in_batches:.2f} of all at once", flush=True)
        if requests:
            soak(port, pid, bodies, expected, requests)
        beside_the_largest(port, pid, texts * 40)
    return rate


def main(peer, requests=100_000):
    import csv

    from commands import DATA, ROOT, call, train

    common = "task=classify", "task.label=category", f"data.train={DATA / 'banking77/train_10.csv'}"
    run = train(*common, "recipe=quick", "trainer.epochs=0")["run"]
    call("mode=export", f"run={run}", "export_format=onnx_int8")
    plain = train(*common, "model=minilm", "trainer.steps=1", "export=true", "export_format=huggingface")[
        "run"
    ]
    with open(DATA / "banking77/test.csv", newline="", encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)][::40]  # one of each class
    bodies = [json.dumps({"inputs": text}).encode() for text in texts]
    ours = measure(run / "export/onnx_int8", texts, 40, int(requests))
    measure(run, texts, 20)
    line = [peer, __file__, "--pipeline", plain / "export/huggingface"]
    with started(line, env=os.environ | {"PYTHONPATH": str(ROOT / "src")}) as (port, _):
        load(port, bodies, CLIENTS)
        theirs = 10 * len(texts) / load(port, bodies * 10, CLIENTS)[1]
    print(
        f"Transformers' pipeline behind the same routes: {theirs:.0f} texts/s. "
        f"Ours is {ours / theirs:.1f} times that"
    )


if __name__ == "__main__":
    serve_pipeline(sys.argv[2]) if sys.argv[1] == "--pipeline" else main(*sys.argv[1:])
