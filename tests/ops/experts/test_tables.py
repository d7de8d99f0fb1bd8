"""The engines' fused-MoE files: importing them, answering from them, and writing them."""

import json
import zipfile
from dataclasses import replace

import pandas as pd
import pytest

from perfdb import PerfDBError
from perfdb.collect.runtimes.host import HostRuntime
from perfdb.core.devices import find_device
from perfdb.core.records import Record, Run, SeriesKey
from perfdb.formats.records import dump_record
from perfdb.kernels.moe.config import SETTINGS
from perfdb.ops import declared_ops, find_op
from perfdb.ops.experts import bench, lookup
from perfdb.ops.shared.fields import gpu_of
from perfdb.service.capacity.table_choice import MeasuredShapes, choose
from perfdb.service.measuring.sweeps import choose_points
from perfdb.serving.models.kernel_calls.calls import Table
from tests.support.peers import VLLM_TABLES, needs_peers, with_peers

H200 = find_device("H200")
NAME = "E=128,N=768,device_name=NVIDIA_H200.json"
FP8_NAME = "E=128,N=768,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[128,128].json"
LAYER = bench.QWEN3_30B
QUERY = {"op_name": "moe", "device": "H200", **LAYER}


def config(*values):
    return dict(zip(SETTINGS, values, strict=True))


THIN, MIDDLE, WIDE = (
    config(16, 32, 64, 1, 4, 5),
    config(32, 64, 256, 64, 4, 2),
    config(128, 256, 64, 32, 8, 4),
)
TABLE = {"triton_version": "3.5.0", "1": THIN, "64": MIDDLE | {"SPLIT_K": 1}, "2048": WIDE}


def put(db, name, table=TABLE):
    return db.import_bytes(json.dumps(table).encode(), name)


def put_trials(db, winners, device="H200", **changes):
    """Made-up timings, in which each count's config beats the default."""
    records = []
    for tokens, winner in winners.items():
        shape = find_op("moe").parse_point(LAYER | {"num_tokens": tokens} | changes)
        default = bench.default_config(shape, H200)
        labels = {name: shape.pop(name) for name in ("moe_dtype", "distribution")}
        fields = {"framework": "vllm", "version": "1", "device": device, "kernel_source": "triton_fused_moe"}
        series = SeriesKey.of(fields | labels | {"op_name": "moe"})
        for used, latency_ms in ((default, 2.0), (winner, 1.0)):
            name = f"{device}{changes}{tokens}{latency_ms}"
            records.append(
                Record(name, Run("run", {}), series, shape, used, used is winner, "ok", latency_ms)
            )
    db.import_bytes(b"".join(map(dump_record, records)), "trials.jsonl")


def exported(cli, url, folder, *flags):
    status, _, notes = cli("--db", url, "export-configs", "--op-name=moe", "--out", folder, *flags)
    assert status == 0, notes
    return {str(p.relative_to(folder)): json.loads(p.read_text()) for p in folder.rglob("*.json")}


def test_recommend_gives_the_nearest_entry_of_the_shape_s_own_file(any_db):
    assert (put(any_db, NAME).added, put(any_db, NAME).added) == (3, 0)
    put(any_db, FP8_NAME.replace(",128]", ", 128]"), {"1": WIDE})
    found = any_db.recommend(**QUERY, num_tokens=1500)
    assert (found.config, found.source, found.details["file"]) == (WIDE, "table", NAME)
    assert found.warnings == ["the table's nearest entry is for 2048 tokens"]
    split = {"inter_size": 1536, "moe_tp_size": 2, "num_experts": 512, "moe_ep_size": 4}
    assert any_db.recommend(**QUERY | split, num_tokens=32).config == THIN
    for types in ({"moe_dtype": "fp8_block"}, {"moe_dtype": "fp8", "block_shape": "128,128"}):
        assert any_db.recommend(**QUERY, **types, num_tokens=1).config == WIDE
    for other in ({"device": "H100"}, {"inter_size": 384}):
        assert any_db.recommend(**QUERY | other, num_tokens=1).source == "default"


@pytest.mark.parametrize(
    ("name", "table", "message"),
    [
        ("config.json", TABLE, "only its name can say"),
        (NAME.replace(".json", " (1).json").replace("N=768,", "N=x,"), TABLE, "only its name can say"),
        (NAME.replace(".json", ",backend=flydsl.json"), TABLE, "another backend"),
        (NAME, {"triton_version": "3.5.0"}, "must map counts of tokens"),
        (NAME, [THIN], "must map counts of tokens"),
        (NAME, {"many": THIN}, "a count of tokens is 'many'"),
        (NAME, {"1": {"num_warps": 4}}, "1 tokens lacks BLOCK_SIZE_M"),
        (NAME, {"1": THIN | {"BLOCK_SIZE_K": 0}}, "BLOCK_SIZE_K for 1 tokens is '0'"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_by_name(db, name, table, message):
    with pytest.raises(PerfDBError, match=message) as refusal:
        put(db, name, table)
    assert str(refusal.value).startswith(name)


@pytest.mark.parametrize("mark", [" (1)", "(2)", " copy", " copy 2", " - Copy", " - Copy (2)"])
@pytest.mark.parametrize("name", [NAME, FP8_NAME])
def test_a_second_download_of_a_file_is_that_file(db, name, mark):
    put(db, name.replace(".json", f"{mark}.json"))
    assert put(db, name).added == 0


def test_replacing_a_table_is_reported_and_can_be_undone(any_db):
    assert put(any_db, NAME).warnings == put(any_db, FP8_NAME).warnings == put(any_db, NAME).warnings == []
    report = put(any_db, NAME, {"1": WIDE})
    assert "replace those of 1 stored tuned tables (moe on NVIDIA H200)" in report.warnings[0]
    any_db.retract(report.runs[0])
    assert any_db.recommend(**QUERY, num_tokens=1).config == THIN


def test_of_a_folder_s_namesakes_the_outermost_counts_and_then_the_newest(db, tmp_path):
    for folder, each in (("configs/triton_3_9_0", THIN), ("configs/triton_3_10_0", MIDDLE), ("", WIDE)):
        (tmp_path / "in" / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / folder / NAME).write_text(json.dumps({"1": each}))
        db.import_file(tmp_path / "in")
        assert db.recommend(**QUERY, num_tokens=1).config == each


@pytest.mark.parametrize("order", [1, -1])
def test_the_engines_tables_of_one_name_are_both_kept(any_db, url, cli, tmp_path, order):
    for_sglang = f"configs/triton_3_6_0/{NAME}"
    files = [(f"vllm/fused_moe/configs/{NAME}", THIN), (f"sglang/srt/{for_sglang}", WIDE)]
    for name, each in files[::order]:
        assert put(any_db, name, {"1": each}).warnings == []
    for framework, expected in ((None, THIN), ("vLLM", THIN), ("SGLang", WIDE)):
        found = any_db.recommend(**QUERY, framework=framework, num_tokens=1)
        assert (found.config, found.warnings) == (expected, [])
    flags = ("--device=H200", "--triton-version=3.6.0")
    assert exported(cli, url, tmp_path / "out", *flags) == {NAME: {"1": THIN}, for_sglang: {"1": WIDE}}
    assert any_db.import_file(tmp_path / "out").added == 0
    [entry] = any_db.export_configs(op_name="moe", device="H200", framework="sglang").entries
    assert entry.items() >= WIDE.items()
    put_trials(any_db, {4: MIDDLE})
    tuned = exported(cli, url, tmp_path / "tuned", *flags)
    assert [[tuned[name][n] for n in "14"] for name in (NAME, for_sglang)] == [[THIN, MIDDLE], [WIDE, MIDDLE]]


def test_an_engine_without_a_table_is_told_that_it_gets_the_other_s(db):
    put(db, NAME)
    found = db.recommend(**QUERY, framework="sglang", num_tokens=1)
    assert (found.config, found.warnings) == (THIN, ["sglang has no table of this name, so vllm's answers"])


def test_a_wheel_gives_its_tables_and_nothing_else(db, tmp_path):
    with zipfile.ZipFile(tmp_path / "engine.whl", "w") as wheel:
        wheel.writestr(f"engine/configs/{NAME}", json.dumps(TABLE))
        wheel.writestr("engine/chat_template.json", "{}")
    report = db.import_file(tmp_path / "engine.whl")
    assert (report.added, report.skipped) == (3, [])


def test_a_folder_holds_each_engine_s_form_and_comes_through_a_server(db, server, cli, tmp_path):
    put(db, FP8_NAME)
    files = exported(cli, server, tmp_path / "out", "--device=H200", "--triton-version=3.6.0")
    for_sglang = "configs/triton_3_6_0/" + FP8_NAME.replace(",128]", ", 128]")
    assert files == {
        FP8_NAME: {count: each for count, each in TABLE.items() if count != "triton_version"},
        for_sglang: {"1": THIN, "64": MIDDLE | {"BLOCK_SIZE_K": 128}, "2048": WIDE},
    }


def test_trials_replace_entries_and_counts_far_from_any_get_the_default(db, sqlite_url, cli, tmp_path):
    put(db, NAME, {"1": WIDE, "4096": WIDE})
    put_trials(db, {1: THIN, 64: MIDDLE})
    put_trials(db, {1: WIDE}, moe_dtype="fp8_block")
    files = exported(cli, sqlite_url, tmp_path / "all", "--device=H200")
    assert [files[NAME][count] for count in ("1", "64", "4096")] == [THIN, MIDDLE, WIDE]
    assert list(map(int, files[NAME])) == [1, 4, 8, 16, 24, 64, 256, 512, 1024, 1536, 4096]
    assert files[NAME]["512"] == config(64, 128, 64, 1, 8, 3)
    assert files[FP8_NAME]["1"] == WIDE
    assert NAME not in exported(cli, sqlite_url, tmp_path / "fp8", "--device=H200", "--moe-dtype=fp8_block")
    assert db.recommend(**QUERY, num_tokens=64).source == "measured"


def test_trials_speak_only_for_their_own_layer(db):
    put_trials(db, {1: MIDDLE, 4: MIDDLE}, inter_size=1024)
    assert db.recommend(**QUERY, num_tokens=2).source == "default"
    put(db, NAME)
    assert db.recommend(**QUERY, num_tokens=2).config == THIN
    put_trials(db, {1: MIDDLE, 4: MIDDLE})
    assert [db.recommend(**QUERY, num_tokens=n).source for n in (1, 2)] == ["measured", "interpolated"]
    as_in_the_name = {name: value for name, value in QUERY.items() if name not in ("hidden_size", "topk")}
    assert db.recommend(**as_in_the_name, num_tokens=2).config == THIN


def test_files_take_the_device_s_own_name_however_it_is_asked_for(db, sqlite_url, cli, tmp_path):
    put_trials(db, {1: THIN}, "NVIDIA H20")
    assert NAME.replace("H200", "H20") in exported(cli, sqlite_url, tmp_path / "out", "--device=h20")
    put(db, NAME.replace("H200", "L20"))
    assert not db.recommend(**QUERY | {"device": "L20"}, num_tokens=1).warnings


def test_two_layers_under_one_name_are_never_mixed(db):
    put_trials(db, {1: THIN})
    put_trials(db, {2: WIDE}, hidden_size=4096)
    assert "several tuned shapes share" in db.export_configs(op_name="moe", device="H200").warnings[0]
    first = db.export_configs(op_name="moe", device="H200", hidden_size=2048).entries[0]
    assert first.items() >= THIN.items()


def test_tuning_does_not_displace_the_tables_that_estimates_use(db):
    fields = {"framework": "vllm", "version": "1", "device": "H200", "op_name": "moe", "kernel_source": "k"}
    row = fields | LAYER | {"moe_dtype": "bfloat16", "num_tokens": 1, "latency": 1.0}
    routings = {"power_law_1.01": "unknown", "zipf_0.5": "graph_cold"}
    db.import_frame(pd.DataFrame(row | {"distribution": d, "timing": t} for d, t in routings.items()))
    table = Table("moe", (), (("distribution", "power_law_1.01"),))
    [chosen] = choose(db.catalog.now().series, table, None, MeasuredShapes(db.models))
    assert chosen.key.fields["distribution"] == "power_law_1.01"


def points(**fields):
    return choose_points(find_op("moe"), None, {name: [value] for name, value in fields.items()}, None, None)


def test_a_model_gives_the_shapes():
    found = points(model="DeepSeek-V3", tp_size="8")
    assert [point.pop("num_tokens") for point in found] == list(bench.TOKEN_COUNTS)
    sizes = {"hidden_size": 7168, "inter_size": 2048, "topk": 8, "num_experts": 256}
    labels = {"moe_dtype": "fp8_block", "distribution": "zipf_0.5"}
    assert found[0] == sizes | labels | {"moe_tp_size": 8, "moe_ep_size": 1}
    [split] = points(model="DeepSeek-V3", tp_size=8, moe_ep_size=4, moe_dtype="bf16", num_tokens=3)
    assert (split["moe_tp_size"], split["moe_ep_size"], split["moe_dtype"]) == (2, 4, "bfloat16")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model": "Llama-3.1-8B"}, "has no routed experts"),
        ({"model": "Mixtral-8x7B"}, "did you mean mistralai/Mixtral-8x7B-v0.1"),
        ({"tp_size": 2}, "tp_size goes with model"),
        ({"model": "DeepSeek-V3", "tp_size": 3}, "does not divide evenly by moe_tp_size 3"),
        ({"model": "DeepSeek-V3", "tp_size": 32}, "cuts the blocks of 128"),
        ({"model": "DeepSeek-V3", "moe_dtype": "nvfp4"}, "kernel in bfloat16, float16, fp8_block"),
        ({"model": "DeepSeek-V3", "topk": 2}, "topk cannot be set"),
    ],
)
def test_a_model_that_cannot_be_tuned_is_refused(fields, message):
    with pytest.raises(PerfDBError, match=message):
        bench.default_config(points(**fields)[0], H200)


def test_tune_says_why_the_kernel_cannot_run(db, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(PerfDBError, match=r"--impl vllm cannot run here .*no CUDA GPU"):
        db.tune("moe", model="Qwen3-30B-A3B")


def test_the_bundled_trials_export_a_whole_file_for_each_of_their_layers(bundled):
    table = bundled.export_configs(op_name="moe", device="H100")
    counts = pd.DataFrame(table.entries).groupby(["E", "N"])["num_tokens"].agg(tuple).to_dict()
    assert counts == dict.fromkeys([("8", "7168"), ("128", "768"), ("256", "128")], bench.TOKEN_COUNTS)
    found = bundled.recommend(**QUERY | {"device": "H100"}, num_tokens=4)
    assert (found.source, found.speedup) == ("measured", pytest.approx(1.11, abs=0.02))


def test_tune_tries_the_imported_tables_configs_first(db, monkeypatch):
    """Plain torch on the CPU stands in for the kernel, and takes no notice of the config."""
    op, host = find_op("moe"), HostRuntime().device.name
    plain = op.bench.implementations[1]
    stand_in = replace(bench.VLLM, platforms=("cpu",), version=plain.version, prepare=plain.prepare)
    monkeypatch.setitem(
        declared_ops(), "moe", replace(op, bench=replace(op.bench, implementations=(stand_in,)))
    )
    for module in (bench, lookup):
        monkeypatch.setattr(module, "gpu_of", lambda device: gpu_of(H200))
    too_large = config(256, 256, 256, 1, 8, 5)
    for shape, table in (
        ("E=8,N=128", {"1": THIN, "4": WIDE}),
        ("E=32,N=128", {"1": WIDE, "4": MIDDLE}),
        ("E=8,N=64", {"1": too_large}),
    ):
        put(db, f"{shape},device_name={host.replace(' ', '_').replace(',', '')}.json", table)
    db.tune("moe", **bench.SMALL, num_tokens=1, jobs=1)
    default = config(16, 64, 128, 1, 4, 4)
    tried = db.measurements(details=True)["config"].tolist()
    assert tried[:3] == [default, THIN, MIDDLE]
    assert too_large not in tried


@needs_peers
def test_vllm_s_own_files_are_read_or_refused_by_name_and_export_unchanged(db, sqlite_url, cli, tmp_path):
    refused = [path.name for path in VLLM_TABLES.glob("*backend=*")]
    report = db.import_file(VLLM_TABLES)
    assert len(report.skipped) == len(refused) and all(name in "".join(report.skipped) for name in refused)
    own = {path.name: json.loads(path.read_text()) for path in VLLM_TABLES.glob("*.json")}
    files = {}
    for device in {name.split("device_name=")[1].split(",")[0].removesuffix(".json") for name in own}:
        if any(f"device_name={device}{end}" in name for name in own.keys() - refused for end in ",."):
            files |= exported(cli, sqlite_url, tmp_path / device, "--device", device)
    for name in own.keys() - refused:
        own[name].pop("triton_version", None)
        assert list(files[name].items()) == list(own[name].items())


@needs_peers
def test_the_engines_load_the_folder_and_agree_with_recommend(db, sqlite_url, cli, tmp_path):
    tuned = {1: THIN, 48: config(32, 64, 128, 1, 4, 2), 4096: WIDE}
    kinds = {"bfloat16": (None, None), "fp8_block": ("fp8_w8a8", [128, 128])}
    devices = ["NVIDIA H100 80GB HBM3", "NVIDIA H200 NVL"]
    for device in devices:
        for dtype in kinds:
            put_trials(db, tuned, device, moe_dtype=dtype)
        exported(cli, sqlite_url, tmp_path, "--device", device)
    from_trials = [
        (d, 128, 768, *kind, tokens) for d in devices for kind in kinds.values() for tokens in tuned
    ]
    db.import_file(VLLM_TABLES)
    counts = [*bench.TOKEN_COUNTS, 3, 12, 33, 65, 97, 129, 513, 768, 20_000]
    asked = [(8, width, dtype, n) for width in (7168, 640) for dtype in kinds for n in counts]
    cases = [(devices[0], experts, width, *kinds[dtype], n) for experts, width, dtype, n in asked]
    folders = dict.fromkeys(["VLLM_TUNED_CONFIG_FOLDER", "SGLANG_MOE_CONFIG_DIR"], str(tmp_path))
    loaded = with_peers("ops/experts/load_in_engines.py", from_trials + cases, **folders)
    assert loaded[: len(from_trials)] == [[tuned[case[-1]]] * 2 for case in from_trials]
    for (experts, width, dtype, n), (by_vllm, _) in zip(asked, loaded[len(from_trials) :], strict=True):
        sizes = {"num_experts": experts, "inter_size": width, "num_tokens": n}
        ours = db.recommend(**QUERY | sizes | {"device": "H100", "moe_dtype": dtype}).config
        assert ours | {"SPLIT_K": 1} == by_vllm | {"SPLIT_K": 1}
