"""What a prediction warns of."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from perfdb.core.devices import Device, find_device
from perfdb.core.op import Op
from perfdb.core.ragged import is_ragged
from perfdb.core.records import SeriesKey
from perfdb.model.arrays import Floats, Mask
from perfdb.model.latency.coordinates import take
from perfdb.model.latency.model import EXTRAPOLATED
from perfdb.model.latency.repeats import DISAGREEMENT
from perfdb.model.latency.roofline import beats_roofline
from perfdb.model.siblings.contradictions import Contradiction
from perfdb.ops import implementations
from perfdb.service.query.answers import Answers, Borrowed
from perfdb.service.query.frames import CONTRADICTED, FAILED
from perfdb.service.query.models import Failures
from perfdb.service.query.outliers import differing_fields, larger_series, small_series_warning

WIDESPREAD = 0.05  # of a series' shapes; if so many have rows that disagree, every answer rests on some
OUTDATED = "the series has new rows, which this answer does not yet reflect"
UNLEARNED_SPREAD = (
    "the series has no ragged rows, or too few to learn from; this is the latency of the equal-length batch "
    "of the same work, with a wider interval"
)
UNLEARNED_SHARING = (
    "the series has no rows with shared prefixes, or too few to learn from; this guesses what sharing saves, "
    "and the interval reaches from nothing to the most that it can"
)
SHARED_SWEEP = "shared"
UNSTATED_TIMINGS = ("graph_cold", "unknown")  # what `collect` uses on a GPU anyway, and what it cannot use


def warnings_of(answers: Answers, contradiction: Contradiction, failures: Failures) -> list[list[str]]:
    """A list for each of the shapes."""
    of_all = [*answers.choice.warnings, *answers.choice.passed_over_for(answers.series)]
    of_all += [OUTDATED] * answers.is_outdated
    found = [of_all.copy() for _ in range(len(answers.rows))]
    of_device = _of_device(answers, answers.choice.op, find_device(answers.series.key.device))
    of_shapes = _of_defaults(answers), _of_rows(answers), of_device, _of_siblings(answers, contradiction)
    for row, warning in chain(_of_failures(answers, failures), *of_shapes):
        found[row].append(warning)
    if notices := answers.series.key.notices:
        for warnings in found:
            warnings += notices
    return found


def doubted_rows(answers: Answers, contradiction: Contradiction, failures: Failures) -> dict[str, list[int]]:
    """The shapes that `warnings_of` would give each of the gravest warnings; much quicker."""
    return {
        CONTRADICTED: _where(ratios_to_siblings(answers, contradiction) != 1),
        FAILED: list(failures.among(answers.columns, answers.estimates)),
    } | {notice: list(range(len(answers.rows))) for notice in answers.series.key.notices}


def borrowed_warnings(borrowed: Borrowed, of_own: list[list[str]] | None) -> list[list[str]]:
    """`of_own` are those of the device's own series, if it has one."""
    found = of_own or [list(borrowed.choice.warnings) for _ in borrowed.rows]
    notes = ((row, text) for shapes, text in borrowed.notes for row in _where(shapes))
    for row, warning in chain(
        notes, () if of_own else _of_device(borrowed, borrowed.choice.op, borrowed.device)
    ):
        found[row].append(warning)
    return found


def _of_failures(answers: Answers, failures: Failures) -> Iterator[tuple[int, str]]:
    for row, status in failures.among(answers.columns, answers.estimates).items():
        yield row, f"{FAILED} ({status}), so this latency is only what other shapes suggest"


def ratios_to_siblings(answers: Answers, contradiction: Contradiction) -> Floats:
    count = len(answers.rows)
    return (
        contradiction.ratios_at(answers.model.op, answers.columns, count) if contradiction else np.ones(count)
    )


def _of_defaults(answers: Answers) -> Iterator[tuple[int, str]]:
    """An engine may well run a kernel at only a few shapes, so such a one is named only beyond them."""
    series, candidates = answers.series, answers.choice.candidates
    if series.id in answers.choice.small and (warning := small_series_warning(series, candidates)):
        is_kernel = differing_fields(series, larger_series(series, candidates)) == ["kernel_source"]
        for row in _where((answers.estimates.source == EXTRAPOLATED) | (not is_kernel)):
            yield row, warning


def _of_rows(answers: Answers) -> Iterator[tuple[int, str]]:
    estimates, model = answers.estimates, answers.model
    for row in _where(estimates.source == EXTRAPOLATED):
        shape = take(answers.columns, row)
        unlearned = [UNLEARNED_SPREAD] * bool(not model.has_learned_spread and is_ragged(shape))
        if not model.has_learned_sharing and model.op.is_shared(shape):
            unlearned.append(_unlearned_sharing(model.op, answers.series.key))
        for warning in unlearned or ["the shape lies beyond the measured ones"]:
            yield row, warning
    for row in _where(estimates.spike_ms > 0):
        measured_ms = estimates.spike_ms[row]
        yield row, f"this shape measured {measured_ms:#.4g} ms, far from its neighbours; treated as a spike"
    for row in _where(estimates.repeat_ratio > DISAGREEMENT):
        ratio = estimates.repeat_ratio[row]
        yield row, f"this shape's rows disagree by {ratio:.1f} times, and count as their median"
    if (share := model.disagreeing_share) >= WIDESPREAD:
        for row in _where(estimates.repeat_ratio == 0):
            yield row, f"the series' rows disagree at {share:.0%} of its shapes; `perfdb audit` lists them"


def _unlearned_sharing(op: Op, key: SeriesKey) -> str:
    """It names the command that measures this series' kernel and labels, if perfdb can run that kernel."""
    found = implementations(op, key.fields)
    if not found or SHARED_SWEEP not in op.sweeps:
        return UNLEARNED_SHARING
    flags = {"impl": found[0].name, "sweep": SHARED_SWEEP}
    for label in op.labels:
        if (value := key.fields.get(label.name)) and value != label.default:
            flags[label.name.replace("_", "-")] = value
    if key.timing not in UNSTATED_TIMINGS:
        flags["timing"] = key.timing
    options = " ".join(f"--{name} {value}" for name, value in flags.items())
    return f"{UNLEARNED_SHARING}; `perfdb collect {op.name} {options}` measures such rows"


def _of_siblings(answers: Answers, contradiction: Contradiction) -> Iterator[tuple[int, str]]:
    if not contradiction:
        return
    ratios = ratios_to_siblings(answers, contradiction)
    for row in _where(ratios != 1):
        expected_ms = answers.estimates.latency_ms[row] / ratios[row]
        likelier = f"about {expected_ms:.3g} ms is likelier"
        yield row, f"{CONTRADICTED}, and {likelier}: {contradiction.summary}"


def _of_device(answers: Answers | Borrowed, op: Op, device: Device) -> Iterator[tuple[int, str]]:
    estimates = answers.estimates
    if op.work is None:
        return
    work = op.work(answers.columns)
    for row in _where(beats_roofline(estimates.latency_ms, work, device)):
        yield row, f"the rows beat the roofline of {device.name}; is their latency in milliseconds?"
    if device.memory_gib and np.count_nonzero(work.footprint_bytes > device.memory_gib * 2**30):
        gib = np.full(len(answers.rows), work.footprint_bytes / 2**30)
        for row in _where(gib > device.memory_gib):
            yield row, f"{gib[row]:.0f} GiB of tensors does not fit in {device.memory_gib:g} GiB of memory"


def _where(mask: Mask) -> list[int]:
    rows: list[int] = mask.nonzero()[0].tolist()
    return rows
