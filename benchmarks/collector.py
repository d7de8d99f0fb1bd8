"""How fast the collector measures short shapes, and how well two processes agree. Needs a GPU."""

import time

import numpy as np

from perfdb.collect.collector import Collector, Setup
from perfdb.collect.jobs import Job
from perfdb.ops import find_op
from perfdb.service.measuring.sweeps import sweep_points

SHAPES = 100
SHORT_TOKENS = 2**17  # in a batch: calls of up to about 100 microseconds


def main() -> None:
    op = find_op("generation_mla")
    points = [p for p in sweep_points(op, "holdout", {}) if p["batch_size"] * p["isl"] <= SHORT_TOKENS][
        :SHAPES
    ]
    collections = []
    for _ in range(2):
        with Collector(Setup(op, "triton")) as collector:
            for point in points:  # compile
                collector.worker.run(Job(point, collector.default_config(point), None))
            started = time.monotonic()
            collections.append(np.array([collector.measure(point).latency_ms for point in points], float))
            rate = len(points) / (time.monotonic() - started)
            print(f"{collector.host.device.name}: {rate:.0f} shapes a second; target 10")
    gaps = abs(collections[0] / collections[1] - 1)
    print(
        f"two processes differ by {np.median(gaps):.2%} at the median (target 2%), {gaps.max():.2%} at most"
    )


if __name__ == "__main__":
    main()
