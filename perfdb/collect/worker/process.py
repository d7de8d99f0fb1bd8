"""The worker process: check each job's result, then time it."""

import gc
import hashlib
import importlib.util
import platform
import sys
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from perfdb.collect import runtimes
from perfdb.collect.jobs import FatalError, Host, Job, NoPlatformError, Outcome, WrongResultError
from perfdb.collect.sampling import sample
from perfdb.collect.worker.user_code import explained, is_on_gpu, spoil
from perfdb.core.bench import Bench, Implementation, Point
from perfdb.core.errors import PerfDBError
from perfdb.core.names import CHAINED
from perfdb.core.records import OK, WRONG_RESULT

INPUTS_ON = {"triton_interpreter": "cpu"}  # where that is not the platform itself
SECOND_CALL = ", in a second call; each call must write the whole result afresh"


class Measurer:
    def __init__(self, bench: Bench, impl: Implementation) -> None:
        self._bench, self._impl = bench, impl
        name, self._runtime = _first_runtime(impl)
        try:
            version = impl.version()
        except ImportError as error:
            raise PerfDBError(f"--impl {impl.name} cannot be loaded: {error}", "unsupported") from None
        provenance = {
            **self._runtime.provenance(),
            "python": platform.python_version(),
            **({} if impl.declaration else {"source_sha256": _source_hash(impl.sources)}),
        }
        self.host = Host(name, self._runtime.device, self._runtime.timings, version, provenance)
        self._loaded: tuple[Point, Any, Any] | None = None

    def run(self, job: Job) -> Outcome:
        try:
            return self._check_and_time(job)
        except Exception as error:
            status = self._runtime.classify(error) or _general_status(error)
            message = str(error) if isinstance(error, WrongResultError) else explained(error)
            is_fatal = isinstance(error, FatalError)
        self._loaded = None  # a faulty kernel may have written over its inputs
        return Outcome(status, details={"error": message}, fatal=is_fatal or not self._runtime.recover())

    def _check_and_time(self, job: Job) -> Outcome:
        if job.target and self._impl.compiler:
            return Outcome(OK, details=self._impl.compiler.run(job.point, job.config, job.target))
        call, output, error = self._checked(job)
        if self._impl.declaration:  # a user's function may keep its output, or other state, between calls
            spoil(output)
            del call, output
            call, output, error = self._checked(job, SECOND_CALL)
        details: dict[str, Any] = {"relative_error": round(error, 6)}
        if job.timing is None:
            return Outcome(OK, details=details)
        if self._impl.declaration:
            _refuse_false_timing(output, self.host.platform)
            call()  # a user's function may compile again outside the check, which a graph must not capture
        del output
        summary = sample(self._timer(call, job, job.timing))
        details |= {
            "spread": round(summary.spread, 5),
            "samples": summary.samples,
            "settled": summary.settled,
        }
        if self._bench.metrics:
            details["metrics"] = self._bench.metrics(job.point, summary.median_ms)
        return Outcome(OK, float(f"{summary.median_ms:.6g}"), details | self._runtime.conditions())

    def _checked(self, job: Job, occasion: str = "") -> tuple[Callable[[], Any], Any, float]:
        """The call, its output and its relative error."""
        inputs, expected = self._load(job.point)
        call = self._impl.prepare(inputs, job.config)
        output = self._impl.checked_call(call)
        error = self._bench.error(output, expected)
        allowed = self._impl.tolerance(job.point) if self._impl.tolerance else self._bench.tolerance
        if not error <= allowed:
            raise WrongResultError(f"relative error {error:.3g}, where {allowed} is allowed{occasion}")
        return call, output, error

    def _timer(self, call: Callable[[], Any], job: Job, timing: str) -> Callable[[int], list[float]]:
        def new_call() -> Callable[[], Any]:
            return self._impl.prepare(self._inputs(job.point), job.config)

        if timing == CHAINED and isinstance(self._runtime, runtimes.ChainingRuntime):
            return self._runtime.chain_timer(new_call)
        return self._runtime.timer(call, timing)

    def _inputs(self, point: Point) -> Any:
        return self._bench.make_inputs(point, INPUTS_ON.get(self.host.platform, self.host.platform))

    def _load(self, point: Point) -> tuple[Any, Any]:
        """Inputs and reference, kept while the configs of one point follow each other."""
        if self._loaded is None or self._loaded[0] != point:
            self._loaded = None  # free the old tensors first
            inputs = self._inputs(point)
            self._loaded = (point, inputs, self._bench.reference(inputs))
        return self._loaded[1:]


def _first_runtime(impl: Implementation) -> tuple[str, runtimes.Runtime]:
    reasons = []
    for name in impl.platforms:
        try:
            return name, runtimes.start(name)
        except ImportError as error:
            reasons.append(f"{name}: {error.name} is not installed (see perfdb's gpu, cpu and tpu extras)")
        except PerfDBError as error:
            reasons.append(f"{name}: {error}")
    raise NoPlatformError(f"--impl {impl.name} cannot run here ({'; '.join(reasons)})", "unsupported")


def _refuse_false_timing(output: Any, platform_name: str) -> None:
    """A user's code may switch Triton's interpreter on by itself, or run elsewhere than it is timed."""
    interpreter = sys.modules.get("triton.runtime.interpreter")
    if interpreter and getattr(interpreter.interpreter_builder, "grid_dim", None):  # set by each launch
        raise NotImplementedError("Triton's interpreter ran, and its time is no device's; use --check-only")
    if is_on_gpu(output) != (platform_name == "cuda"):
        place = "on" if is_on_gpu(output) else "not on"
        raise NotImplementedError(f"its result is {place} the GPU; state where it runs with platforms=")


def _general_status(error: Exception) -> str:
    if isinstance(error, WrongResultError):
        return WRONG_RESULT
    if isinstance(error, MemoryError):
        return "out_of_memory"
    return "unsupported" if isinstance(error, NotImplementedError) else "error"


def _source_hash(modules: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for spec in map(importlib.util.find_spec, modules):
        if spec and spec.origin:
            digest.update(Path(spec.origin).read_bytes())
    return digest.hexdigest()


def serve(parent: Connection) -> None:
    gc.disable()  # importing torch makes many objects and no garbage
    try:
        measurer = Measurer(*parent.recv())
    except PerfDBError as error:
        parent.send(error)
        return
    gc.freeze()
    gc.enable()
    parent.send(measurer.host)
    while True:
        parent.send(measurer.run(parent.recv()))


if __name__ == "__main__":
    try:
        serve(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError):  # the parent is gone
        sys.exit()
