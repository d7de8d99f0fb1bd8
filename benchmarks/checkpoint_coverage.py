"""Which of the checkpoints in NVIDIA's wheel get an estimate, and why the others are refused.

    pip download --no-deps aiconfigurator-core==0.12.0 && perfdb import aiconfigurator_core-0.12.0-*.whl
    python -m benchmarks.checkpoint_coverage aiconfigurator_core-0.12.0-*.whl

Each checkpoint is tried on more and more GPUs until it fits. The first run fits many latency models.
"""

import argparse
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import perfdb
from perfdb.service.connection import Connection
from perfdb.serving.models.architectures.reading import architecture_of

CONFIGS = "aiconfigurator_core/model_configs"
FILES = ("config.json", "hf_quant_config.json")
LOAD: dict[str, Any] = {"isl": 2048, "osl": 256, "batch_size": 16}
SPLITS: list[dict[str, Any]] = [{"tp_size": size} for size in (1, 2, 4, 8)]
SPLITS += [{"tp_size": 8, "pp_size": size} for size in (2, 4)]


def checkpoints(wheel: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each one's Hugging Face id and files."""
    with zipfile.ZipFile(wheel) as archive:
        members = set(archive.namelist())
        for member in sorted(members):
            if member.startswith(CONFIGS) and member.endswith("_config.json") and FILES[1] not in member:
                stem = member.removesuffix("_config.json")
                paths = {file: f"{stem}_{file}" for file in FILES if f"{stem}_{file}" in members}
                files = {file: json.loads(archive.read(path)) for file, path in paths.items()}
                yield PurePosixPath(stem).name.replace("--", "/"), files


def smallest_estimate(db: Connection, **fields: Any) -> perfdb.Estimate:
    for split in SPLITS[:-1]:
        try:
            return db.estimate(**fields, **split, **LOAD)
        except perfdb.PerfDBError as refusal:
            if "does not fit" not in str(refusal):
                raise
    return db.estimate(**fields, **SPLITS[-1], **LOAD)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--db", help="a database with the wheel imported; by default the usual one")
    parser.add_argument("--device", default="B200")
    parser.add_argument("--framework", default="vllm")
    parser.add_argument("--warnings", action="store_true", help="print each estimate's warnings")
    args = parser.parse_args()
    db, answered, total = perfdb.connect(args.db), 0, 0
    for name, files in checkpoints(args.wheel):
        total += 1
        try:
            found = smallest_estimate(db, model=files, device=args.device, framework=args.framework)
        except perfdb.PerfDBError as refusal:
            print(f"{name}: refused: {refusal}", flush=True)
            continue
        answered += 1
        billions = architecture_of(files["config.json"]).parameters / 1e9
        latencies = f"TTFT {found.ttft_ms:.0f} ms, TPOT {found.tpot_ms:.1f} ms"
        print(f"{name}: {billions:.1f}B parameters, {found.gpus} GPUs, {latencies}", flush=True)
        for warning in found.warnings if args.warnings else ():
            print(f"    {warning}")
    print(f"{answered} of {total} checkpoints get an estimate on {args.device} with {args.framework}")


if __name__ == "__main__":
    main()
