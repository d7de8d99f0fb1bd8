"""What one process of `bench` carries: python -m benchmarks.bench_client. Needs two idle cores.

The test server gives each stream a token a step, in a chunk of its own. A client that keeps up measures that
step.
"""

import json
import resource
import subprocess
import sys

import perfdb

STEP_MS = 20
STREAMS = (100, 500, 800)
ISL, OSL = 128, 250
TARGET_TOKENS_PER_S = 20_000


def measure(url: str, streams: int) -> None:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with perfdb.connect("sqlite://") as db:
        run = db.bench(url=url, processes=1, isl=ISL, osl=OSL, concurrency=streams, num_requests=2 * streams)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    assert run.tpot and run.itl
    print(
        f"{streams} streams: {run.tokens_per_s:,.0f} tokens/s on {cpu_s / run.duration_s:.0%} of a core, "
        f"TPOT {run.tpot.mean_ms:.2f} ms, p99 gap {run.itl.p99_ms:.1f} ms, {run.failed} failed"
        + ", and the client was the limit"
        * run.client_limited
    )


def main() -> None:
    command = [sys.executable, "-m", "tests.support.inference_server"]
    options = json.dumps({"step_ms": STEP_MS, "prefix_caching": False, "max_num_batched_tokens": 2**20})
    with subprocess.Popen([*command, options], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip() if server.stdout else ""
            print(f"steps of {STEP_MS} ms; the target is {TARGET_TOKENS_PER_S:,} tokens/s")
            for streams in STREAMS:
                measure(url, streams)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
