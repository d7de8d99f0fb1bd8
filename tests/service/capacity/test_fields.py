"""One declaration of a field gives its bounds, its flag, its keyword and its schema."""

import inspect
import json
import math
import re

import numpy as np
import pytest

from perfdb import PerfDBError
from perfdb.service.capacity import fields

SERVER = {"model": "Llama-3.1-8B", "device": "H100", "framework": "torch"}
WHOLE = "a whole number from 1 to 2147483647"
POSITIVE = "a positive number, from 1e-06 to 1e+09"


@pytest.mark.parametrize(
    ("name", "value", "allowed"),
    [
        *(("isl", value, WHOLE) for value in (0, "-1", 1.5, True, "many", 2**31, 10**400, [1], math.inf)),
        *(("requests_per_s", value, POSITIVE) for value in (0, "nan", "inf", True, "fast", 10**400, [1])),
        ("max_ttft_p99.9_ms", -1, POSITIVE),
        ("tp_size", 4097, "a whole number from 1 to 4096"),
        ("range_ratio", 1.5, "a positive number, from 1e-06 to 1"),
        ("prefix_caching", "maybe", "true or false"),
        ("mode", "both", "one of aggregated, disaggregated"),
        ("framework", [], "text or a list of 1 to 32 values"),
        ("price_per_gpu_hour", "H100=free", f"{POSITIVE} or a mapping"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_the_field_the_value_and_what_is_allowed(name, value, allowed):
    with pytest.raises(PerfDBError) as refusal:
        fields.PlanFields.parse(SERVER | {name: value})
    assert str(refusal.value).startswith(f"{name} is '{str(value)[:20]}")
    assert f"; it must be {allowed}" in str(refusal.value)


def test_values_are_read_as_people_write_them():
    given = {"isl": "1e3", "osl": np.int32(5), "seed": 2.0, "router": "Least-Loaded", "borrow": " yes"}
    read = fields.PlanFields.parse(SERVER | given | {"price_per_gpu_hour": "H100=2.5, H200=3"})
    assert [getattr(read, name) for name in given] == [1000, 5, 2, "least_loaded", True]
    assert read.price_per_gpu_hour == {"H100": 2.5, "H200": 3}
    with pytest.raises(PerfDBError, match="thousands or decimals"):
        fields.PlanFields.parse(SERVER | {"isl": "1.000"})


@pytest.mark.parametrize("model", [fields.SimulateFields, fields.PlanFields])
def test_percentile_limits_are_listed(model, db):
    schema = model.model_json_schema()
    [pattern] = schema["patternProperties"]
    assert re.search(pattern, "max_e2e_p99_9_ms") and not re.search(pattern, "max_gpus")
    with pytest.raises(PerfDBError) as refusal:
        model.parse(SERVER | {"max_ttft_99_ms": 5})
    assert "is max_ttft_p99_ms meant" in str(refusal.value)
    for name in ("max_ttft_p99_ms", "max_itl_p90_ms"):
        assert name in schema["properties"] and name in str(refusal.value)
        assert name in inspect.signature(getattr(db, model.call)).parameters


@pytest.mark.parametrize("call", ["estimate", "simulate", "plan", "calibrate"])
def test_every_field_is_a_typed_keyword_and_a_flag(call, db, cli):
    method, flags = getattr(db, call), cli(call, "--help")[1]
    keywords = inspect.signature(method).parameters
    for name, field in getattr(fields, f"{call.title()}Fields").model_fields.items():
        assert f"{name}: {field.description}" in method.__doc__ and f"--{name.replace('_', '-')} " in flags
        assert field.is_required() or keywords[name].default == field.default
    assert str(keywords["pp_size"]) == "pp_size: Optional[int] = None"
    assert ("progress" in keywords) == (call != "estimate")


@pytest.mark.parametrize(
    ("flags", "source"),
    [
        (["--no-borrow"], None),
        (["--no_borrow"], None),
        (["--borrow", "false"], None),
        (["--borrow=no"], None),
        (["--borrow"], "borrowed"),
    ],
)
def test_a_switch_is_spelled_as_it_is_for_estimate(bundled, cli, flags, source):
    shape = "--op-name context_mla --num-heads 16 --batch-size 4 --isl 3000 --json".split()  # noqa: SIM905
    _, out, errors = cli("predict", *flags, "--device", "A100", *shape)
    assert json.loads(out)["source"] == source if source else "--borrow" in errors
