"""What MLA decode and sparse MLA share: one kernel, and so one way to choose its config."""

from collections.abc import Callable, Iterator
from functools import partial

from perfdb.core.bench import Config, Implementation, Lazy, Point
from perfdb.core.devices import Device
from perfdb.kernels.gpu import cdiv
from perfdb.kernels.mla import latent_config
from perfdb.kernels.mla.latent_config import Problem
from perfdb.ops.shared.fields import gpu_of, split_traits

KERNELS = "perfdb.kernels.mla"
MODULES = (
    *("latent", "latent_config", "latent_portable", "schedule", "combine", "key_lists"),
    *("plan", "prefixes", "dealing", "shares", "entries"),
    *(
        f"latent_hopper.{name}"
        for name in ("kernel", "state", "scoring", "accumulating", "fetching", "converting")
    ),
)


def _default_config(problem: Callable[[Point], Problem], point: Point, device: Device) -> Config:
    return latent_config.default_config(problem(point), gpu_of(device))._asdict()


def _configs(problem: Callable[[Point], Problem], point: Point, device: Device) -> Iterator[Config]:
    return (config._asdict() for config in latent_config.candidates(problem(point), gpu_of(device)))


def _traits(
    problem: Callable[[Point], Problem], point: Point, config: Config, device: Device
) -> tuple[float, ...]:
    asked, chosen, gpu = problem(point), latent_config.LatentConfig(**config), gpu_of(device)
    row_tiles, workers = latent_config.grid(chosen, asked, gpu)
    steps = cdiv(asked.batch * cdiv(asked.kv_len, chosen.block_n), workers)
    split_share = workers / asked.batch * asked.rows / asked.kv_len
    return split_traits(row_tiles * workers, steps, split_share, gpu)


def triton_implementation(bench_module: str, problem: Callable[[Point], Problem]) -> Implementation:
    return Implementation(
        name="triton",
        framework="perfdb",
        kernel_source="triton",
        platforms=("cuda",),
        version=latent_config.revision,
        prepare=Lazy(f"{bench_module}:prepare_triton"),
        default_config=partial(_default_config, problem),
        configs=partial(_configs, problem),
        traits=partial(_traits, problem),
        sources=tuple(f"{KERNELS}.{name}" for name in MODULES),
    )
