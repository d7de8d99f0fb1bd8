"""What a stored calibration does to a deployment, which need not be the one that it was fitted on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from perfdb.core.capacity import Calibration
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.plans import Mode
from perfdb.serving.calibration.parameters import HOST
from perfdb.serving.cost.correction import Correction, Curves, Factors
from perfdb.serving.cost.overheads import Accuracy, ErrorRange
from perfdb.serving.deployment import Deployment, Measured
from perfdb.serving.describing import calibrated_description

# With the model, these choose the kernels. A calibration's curves do not carry over to others.
KERNEL_FIELDS = (
    *("device", "engine_version", "gemm_dtype", "moe_dtype", "kv_cache_dtype", "speculative_tokens"),
    *("tp_size", "attention_dp_size", "pp_size", "moe_tp_size", "moe_ep_size"),
)
LAUNCH_FIELDS = ("max_graph_tokens", "overlap_scheduling")  # these move steps to another kind of launch


def calibrated(deployment: Deployment, calibration: Calibration) -> Deployment:
    """The narrower intervals hold only for the kernels that were measured."""
    name, fitted_on = shown(calibration.name), calibration.deployment
    if fitted_on["framework"] != deployment.framework:
        raise PerfDBError(f"calibration {name} is of {fitted_on['framework']}, not of {deployment.framework}")
    own = calibrated_description(deployment)
    changed = differences(fitted_on, own) or ["prior"] * (calibration.prior != deployment.prior)
    warnings = [*deployment.warnings, *(f"in calibration {name}, {each}" for each in calibration.caveats)]
    measured = None
    if changed:
        other = listing(changed)
        warnings.append(
            f"calibration {name} was fitted with another {other}, so the intervals are not narrowed"
        )
    else:
        mode: Mode = "disaggregated" if "prefill_replicas" in fitted_on else "aggregated"
        accuracy = Accuracy(ErrorRange(*calibration.ttft_range), ErrorRange(*calibration.tpot_range))
        sizes = {curve: each.measured for curve, each in calibration.curves.items() if each.measured}
        launches_alike = all(fitted_on.get(field) == own[field] for field in LAUNCH_FIELDS)
        measured = Measured(mode, accuracy, sizes, launches_alike)
    corrected = deployment.corrected(_correction(deployment, calibration, changed))
    return replace(corrected, calibration=calibration.name, measured=measured, warnings=tuple(warnings))


def differences(fitted_on: Mapping[str, Any], described: Mapping[str, Any]) -> list[str]:
    """Returns the fields in which a deployment's kernels are not those that were measured."""
    model_key = "parameters" if "parameters" in fitted_on else "model"
    changed = ["model"] if fitted_on[model_key] != described[model_key] else []
    changed += ["prefill_device"] * (fitted_on.get("prefill_device") != described.get("prefill_device"))
    runs_perfdb = {fields.get("attention_backend") == "perfdb" for fields in (fitted_on, described)}
    changed += ["attention_backend"] * (len(runs_perfdb) > 1)
    return changed + [
        name for name in KERNEL_FIELDS if name in fitted_on and fitted_on[name] != described.get(name)
    ]


def _correction(deployment: Deployment, calibration: Calibration, changed: list[str]) -> Correction:
    """Scales correct one prior, and curves one model's kernels in it. The host's constants hold for all."""
    constants = calibration.constants
    if (calibration.prior == "roofline") != (deployment.prior == "roofline"):
        return Correction(deployment.overheads._replace(**{name: constants[name] for name in HOST}))
    overheads = deployment.overheads._replace(**constants)
    if "model" in changed:
        return Correction(overheads)
    curves = {name: Factors(curve.sizes, curve.factors) for name, curve in calibration.curves.items()}
    return Correction(overheads, Curves(**curves))
