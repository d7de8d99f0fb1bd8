"""Which kinds of deployment real runs have checked."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from perfdb.core.devices import Device, find_device
from perfdb.core.plans import Mode
from perfdb.serving.models.parallelism import Parallelism


class Checked(NamedTuple):
    devices: list[str]
    frameworks: list[str]
    mode: Mode
    max_gpus: int


def is_validated(device: Device, framework: str, mode: Mode, parallelism: Parallelism) -> bool:
    """No run has checked pipeline parallelism."""
    return parallelism.pp_size == 1 and any(
        device in map(find_device, checked.devices)
        and framework in checked.frameworks
        and mode == checked.mode
        and parallelism.gpus <= checked.max_gpus
        for checked in _checked()
    )


@cache
def _checked() -> list[Checked]:
    text = files(__package__).joinpath("validated.toml").read_text(encoding="utf-8")
    return [Checked(**entry) for entry in tomllib.loads(text)["checked"]]
