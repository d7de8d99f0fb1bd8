"""The capacity calls' results as text for a terminal."""

import shutil
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from perfdb.cli.output import note, printable, show, show_rows
from perfdb.core.capacity import BenchResult, Calibration, Estimate, Latency, Metrics, Part, Simulation
from perfdb.core.plans import Option, Plan, cells_of, rounded
from perfdb.core.schedules import Schedule

WIDEST = 110  # columns; longer lines of prose are hard to read


def print_estimate(found: Estimate) -> None:
    _print_deployment(found.deployment)
    figures = {name: value for name, value in asdict(found).items() if isinstance(value, int | float)}
    show(figures | asdict(found.memory), as_json=False)
    print()
    show_rows([_part_row(part) for part in found.breakdown], as_json=False)
    _warn(found.warnings)


def print_simulation(found: Simulation) -> None:
    _print_deployment(found.deployment)
    show_rows([_latency_row(name, each) for name, each in _latencies(found).items()], as_json=False)
    print()
    lines = {
        "requests": f"{found.completed:,} in {rounded(found.duration_s)} s",
        "sessions": _sessions(found),
        "GPUs": found.gpus,
        "cost": _cost(found),
        "rejected": found.rejected or None,
        "throughput": _throughput(found),
        "goodput": _goodput(found) if found.limits and found.settled else None,
        **_verdicts(found),
        "limits": _steady_verdict(found),
        "cache": f"{found.kv_cache_tokens:,} tokens; {found.mean_cache_use:.0%} in use on average, "
        f"{found.peak_cache_use:.0%} at the peak",
        "prefix hits": _hits(found),
        "preemptions": f"{found.preemptions:,}",
        "extrapolated": f"{found.extrapolated_share:.0%} of the GPUs' time",
        "validated": "yes" if found.validated else f"no; unchecked: {'; '.join(found.unchecked)}",
    }
    show(lines, as_json=False)
    _warn(found.warnings)


def print_bench(run: BenchResult) -> None:
    _print_deployment({"url": run.url, "model": run.model, **run.deployment})
    rows, predicted = [], _latencies(run.predicted) if run.predicted else {}
    for name, measured in _latencies(run).items():
        rows.append(_latency_row(name, measured))
        if name in predicted:
            rows += [_latency_row("  predicted", predicted[name]), _error_row(predicted[name], measured)]
    show_rows(rows, as_json=False)
    print()
    lines = {
        "requests": f"{run.completed:,} in {rounded(run.duration_s)} s",
        "sessions": _sessions(run),
        "prompts": "token ids, so TTFT lacks the time to tokenize them" if run.token_ids else None,
        "failed": ", ".join(f"{count:,} {cause}" for cause, count in run.failures.items()),
        "throughput": _throughput(run),
        "  predicted": run.predicted and _throughput(run.predicted),
        "goodput": _goodput(run) if run.limits else None,
        "prefix hits": _hits(run),
        "  predicted hits": _hits(run.predicted) if run.predicted and run.predicted.cache_hit_rate else None,
        "host copies": run.host_copy_gbps and f"{rounded(run.host_copy_gbps)} GB/s",
        "preemptions": None if run.preemptions is None else f"{run.preemptions:,}",
        **_verdicts(run),
        "limits": "missed: requests failed" if run.limits and run.failed else _steady_verdict(run),
    }
    show(lines, as_json=False)
    _warn(run.warnings)


def print_calibration(found: Calibration) -> None:
    print(
        _wrapped(
            f"Stored {found.name}. On these results the mean error goes from {found.error_before_pct:.1f}% "
            f"to {found.error_after_pct:.1f}%. Give its name as --calibration to estimate, simulate or plan."
        )
    )
    print()
    _print_deployment({"prior": found.prior} | found.settings)
    constants = [
        {"constant": name, "default": rounded(default), "fitted": rounded(found.constants[name])}
        for name, default in found.default_constants.items()
        if found.constants[name] != default
    ]
    show_rows(constants, as_json=False)
    print()
    show_rows([asdict(each) for each in found.comparisons], as_json=False)
    _warn(found.warnings)


def print_plan(found: Plan) -> None:
    print(_wrapped(found.answer))
    if found.options and found.options[0].command:
        print(f"\n{found.options[0].command}")
    if found.options:
        print(f"\nOnce it runs, check it with:\n{found.options[0].bench_command}")
        print("\nThe answer and the runners-up, with 90% intervals for a real run:")
    for rank, option in enumerate(found.options, 1):
        cells = cells_of(option)
        heading = [cells.pop(name) for name in ("GPUs", "replicas", "engine", "types")]
        print(f"\n{_phrases(heading, f'{rank}. ')}")
        latencies = [f"{each.name} {cells.pop(each.name)}" for each in option.latencies]
        print(_phrases(latencies, "   "))
        if settings := cells.pop("settings"):
            print(_wrapped(f"{settings}. {option.gain}", "   "))
        print(_phrases([f"{name} {text}" for name, text in cells.items()], "   "))
    if found.schedule:
        _print_schedule(found.schedule)
    if len(found.front) > 1:
        print("\nPareto front:")
        show_rows([_front_row(each, len({d.device for d in found.front}) > 1) for each in found.front], False)
    _warn(found.warnings)


def _print_schedule(schedule: Schedule) -> None:
    print(f"\n{_wrapped(schedule.summary)}\n")
    rows = [
        {
            "hour": each.hour,
            "requests/s": rounded(each.requests_per_s),
            **({"prefill replicas": each.prefill_replicas} if each.prefill_replicas else {}),
            "replicas": each.replicas,
            "GPUs": each.gpus,
            "running a replica": rounded(each.running_requests),
            "limits": "met" if each.meets_limits else "MISSED",
        }
        for each in schedule.hours
    ]
    show_rows(rows, as_json=False)
    print(f"\n{_wrapped(schedule.method)}")


def print_files(files: Mapping[str, str]) -> None:
    for name, text in files.items():
        print(f"\n# {name}, which --files FOLDER would write\n{text}", end="")


def _print_deployment(deployment: Mapping[str, Any]) -> None:
    print(_phrases([f"{name}={_setting(value)}" for name, value in deployment.items()], "") + "\n")


def _setting(value: object) -> object:
    return f"{value:.3g}" if isinstance(value, float) else value


def _latencies(run: Metrics) -> dict[str, Latency]:
    named = {"TTFT": run.ttft, "TPOT": run.tpot, "ITL": run.itl, "end to end": run.e2e}
    if sessions := run.sessions:
        named |= {
            "first TTFT": sessions.first_ttft,
            "later TTFT": sessions.later_ttft,
            "session": sessions.duration,
        }
    return {name: latency for name, latency in named.items() if latency}


def _sessions(run: Metrics) -> str | None:
    if not (sessions := run.sessions):
        return None
    turns = f"{rounded(sessions.mean_turns)} turns on average, and at most {sessions.max_turns:,}"
    return f"{sessions.completed:,} of {sessions.count:,} completed; {turns}"


def _throughput(run: Simulation | BenchResult) -> str:
    each = f", {rounded(run.tokens_per_s_per_gpu)} a GPU" if run.tokens_per_s_per_gpu else ""
    return f"{rounded(run.requests_per_s)} requests/s, {rounded(run.tokens_per_s)} tokens/s{each}"


def _cost(run: Simulation) -> str | None:
    if not (run.cost_per_hour and run.cost_per_million_tokens):
        return None
    hourly, by_token = rounded(run.cost_per_hour), rounded(run.cost_per_million_tokens)
    return f"{hourly} an hour, {by_token} a million output tokens"


def _hits(run: Simulation | BenchResult) -> str | None:
    if run.cache_hit_rate is None:
        return None
    text = f"{run.cache_hit_rate:.0%} of prompt tokens"
    if run.host_cache_hit_rate:
        text += f": {run.gpu_cache_hit_rate:.0%} on the GPU, {run.host_cache_hit_rate:.0%} from the host"
    if isinstance(run, Simulation) and run.best_cache_hit_rate:
        text += f"; {run.best_cache_hit_rate:.0%} with an endless cache"
    return text


def _verdicts(run: Metrics) -> dict[str, str]:
    lines = {}
    for limit in run.limits:
        found = "none" if limit.measured_ms is None else f"{rounded(limit.measured_ms)} ms"
        if limit.sustained_ms is not None:
            found += f", and {rounded(limit.sustained_ms)} ms when repeated"
        is_over = max(limit.measured_ms or 0, limit.sustained_ms or 0) > limit.limit_ms
        verdict = "within" if limit.is_met else "MISSES" if is_over else "NOT SHOWN to stay under"
        lines[limit.name] = f"{found}, {verdict} {limit.limit_ms:g} ms"
    return lines


def _steady_verdict(run: Metrics) -> str | None:
    if run.overloaded:
        return "OVERLOADED: the queue only grows"
    if not run.limits:
        return None
    is_over = any((limit.measured_ms or 0) > limit.limit_ms for limit in run.limits)
    return "met" if run.meets_limits else "missed" if run.settled or is_over else "too short to tell"


def _goodput(run: Metrics) -> str:
    return f"{rounded(run.goodput_requests_per_s)} requests/s; {run.share_within_limits:.1%} meet the limits"


def _error_row(predicted: Latency, measured: Latency) -> dict[str, str]:
    pairs = {name: (value, getattr(measured, name)) for name, value in asdict(predicted).items()}
    del pairs["low_ms"], pairs["high_ms"]
    errors = {
        name.removesuffix("_ms"): f"{ours / real - 1:+.1%}" for name, (ours, real) in pairs.items() if real
    }
    return {"ms": "  its error"} | errors


def _latency_row(name: str, latency: Latency) -> dict[str, str]:
    cells = {key.removesuffix("_ms"): rounded(value) for key, value in asdict(latency).items()}
    interval = f"{cells.pop('low')} to {cells.pop('high')}"
    return {"ms": name} | cells | {"90% interval of the mean": interval}


def _part_row(part: Part) -> dict[str, Any]:
    table = [part.series[name] for name in ("version", "kernel_source")] if part.series else []
    return {"step": part.step, "name": part.name, "latency_ms": part.latency_ms, "source": part.source} | {
        "series": " ".join(table)
    }


def _front_row(deployment: Option, names_device: bool) -> dict[str, Any]:
    return {
        "TPOT ms": rounded(deployment.tpot_ms),
        "TTFT ms": rounded(deployment.ttft_ms),
        "tokens/s/GPU": rounded(deployment.tokens_per_s_per_gpu),
        "GPUs": f"{deployment.gpus} x {deployment.device.removeprefix('NVIDIA ')}"
        if names_device
        else deployment.gpus,
        "engine": deployment.framework,
        "batch": deployment.pools[-1].batch_size,
        "replicas": deployment.layout,
    }


def _warn(warnings: Sequence[str]) -> None:
    """Unwrapped, since some hold a command to copy."""
    for warning in warnings:
        note(f"warning: {printable(warning)}")


def _phrases(phrases: Sequence[str], indent: str) -> str:
    """Joined by commas, and broken only between them."""
    lines = [indent + printable(phrases[0])]
    for phrase in map(printable, phrases[1:]):
        if len(lines[-1]) + len(phrase) + 3 <= _width():
            lines[-1] += f", {phrase}"
        else:
            lines[-1:] = [f"{lines[-1]},", " " * len(indent) + phrase]
    return "\n".join(lines)


def _wrapped(text: str, indent: str = "") -> str:
    lines = textwrap.fill(
        printable(text), _width() - len(indent), break_on_hyphens=False, break_long_words=False
    )
    return textwrap.indent(lines, indent)


def _width() -> int:
    return min(WIDEST, shutil.get_terminal_size().columns)
