"""The server's memory under a steady mix of predictions, batches, refusals, uploads and refits."""

import argparse
import itertools
import statistics
import tempfile
import time

import httpx

from benchmarks.http_support import TOKEN, perfdb_over_bundled_data, queries, serving

PARTS = 10
UPLOAD_EVERY_S = 5


def one_second(client: httpx.Client, second: int, rate: int) -> None:
    for query in queries(rate, seed=second):
        client.get("/v1/predict", params=query).raise_for_status()
    batch = [*queries(1000, seed=-second), {"op_name": "context_mla", "device": f"unknown {second}"}]
    client.post("/v1/predict/batch", json={"queries": batch}).raise_for_status()
    client.get(f"/unknown/{second}")
    client.get("/metrics").raise_for_status()
    if second % UPLOAD_EVERY_S == 0:
        page: dict[str, str | int] = {
            "op_name": "context_mla",
            "device": "L40S",
            "limit": 1,
            "offset": second % 800,
            "format": "csv",
        }
        header, row = client.get("/v1/measurements", params=page).text.splitlines()
        # A row given once more than it is stored is a new repeat, and so causes a refit.
        repeats = "\n".join([header, *[row] * (2 + second // 800)])
        client.post("/v1/measurements", content=repeats).raise_for_status()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--rate", type=int, default=100, help="single predictions a second")
    options = parser.parse_args()
    samples: list[list[float]] = [[] for _ in range(PARTS)]
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(perfdb_over_bundled_data(folder)) as server,
        httpx.Client(
            base_url=server.url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=600
        ) as client,
    ):
        one_second(client, 0, options.rate)
        started = time.monotonic()
        for second in itertools.count(1):
            if (elapsed := time.monotonic() - started) >= options.seconds:
                break
            one_second(client, second, options.rate)
            samples[int(PARTS * elapsed / options.seconds)].append(server.memory_mib())
            time.sleep(max(0, started + second - time.monotonic()))
    medians = [statistics.median(part) for part in samples if part]
    print(f"{second * options.rate:,} predictions, {second} batches and {second // UPLOAD_EVERY_S} uploads")
    print("resident MiB, by tenths of the run:", *(f"{median:.1f}" for median in medians))
    growth = medians[-1] / medians[len(medians) // 5] - 1
    print(f"growth after the first fifth: {growth:+.1%} (target: flat, within 2%)")


if __name__ == "__main__":
    main()
