"""Plots from Python and the command line, and results in Jupyter."""

import json
import re

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest

import perfdb
from perfdb.core.devices import find_device
from perfdb.core.records import Record, Run, SeriesKey
from perfdb.formats.records import dump_record
from perfdb.ops import find_op
from tests.support.samples import CONTEXT_CSV, GENERATION_CSV, ROOT, read_table, sample_rows

PREFILL = {"op_name": "context_mla", "device": "L40S"}
DECODE = {"op_name": "generation_mla", "device": "L40S"}


def points(figure, mode, name=None):
    traces = [t for t in figure.data if t.mode == mode and name in (None, t.name)]
    return sorted({(x, y) for t in traces for x, y in zip(t.x, t.y, strict=True) if y is not None})


def trial_records():
    """Made up: 2 splits are the best at batch 1, and 4 at batch 2."""
    op = find_op("generation_mla")
    impl, lines = op.bench.implementations[0], []
    for batch, isl in [(1, 4096), (1, 8192), (2, 4096), (2, 8192)]:
        point = op.parse_point({"num_heads": 16, "batch_size": batch, "isl": isl})
        labels = {label.name: point[label.name] for label in op.labels}
        key = SeriesKey(
            "perfdb", impl.version(), "H100", op.name, "triton", "graph_cold", tuple(labels.items())
        )
        default = impl.default_config(point, find_device("H100"))
        for splits in (None, 2, 4):
            config = default | ({"num_kv_splits": splits} if splits else {})
            latency = {None: 3.0, 2 * batch: 1.0}.get(splits, 2.0)
            shape = op.parse_shape(point)
            record = Record(str(len(lines)), Run("run", {}), key, shape, config, bool(splits), "ok", latency)
            lines.append(dump_record(record))
    return b"".join(lines)


def test_a_curve_shows_the_rows_the_model_its_band_and_the_spike(bundled):
    figure = perfdb.plot.curve(bundled, x="isl", **PREFILL, num_heads=2, batch_size=1)
    rows = read_table(CONTEXT_CSV).query("num_heads == 2 and batch_size == 1")
    assert points(figure, "markers", "model") == sorted(zip(rows["isl"], rows["latency"], strict=True))
    assert 16 in dict(points(figure, "markers", "spike"))
    line = points(figure, "lines", "model")
    for isl, latency in (line[20], line[-1]):
        expected = bundled.predict(**PREFILL, num_heads=2, batch_size=1, isl=isl)
        band = [y for x, y in points(figure, "none") if x == isl]
        assert [latency, *band] == pytest.approx([expected.latency_ms, expected.low_ms, expected.high_ms])
    assert (figure.layout.xaxis.type, figure.layout.yaxis.type) == ("log", "log")


def test_decode_is_drawn_along_the_whole_kv_length(bundled):
    figure = perfdb.plot.curve(bundled, **DECODE, num_heads=16, batch_size=4)
    rows = read_table(GENERATION_CSV).query("num_heads == 16 and batch_size == 4")
    assert {x for x, _ in points(figure, "markers", "model")} == set(rows["isl"] + rows["step"])
    assert figure.layout.xaxis.title.text == "isl + step"


@pytest.mark.filterwarnings("error::perfdb.PerfDBWarning")
def test_a_curve_draws_the_lines_that_are_asked_for(bundled):
    figure = perfdb.plot.curve(bundled, x="isl", by="batch_size", lines=[3, 2], **PREFILL, num_heads=2)
    assert points(figure, "markers", "batch_size=2") and not points(figure, "markers", "batch_size=3")
    assert points(figure, "lines", "batch_size=3") and not points(figure, "lines", "batch_size=1")
    assert "NVIDIA has withdrawn" in figure.layout.title.subtitle.text


def test_a_line_has_one_sparsity_pattern(db):
    head = {"framework": "x", "version": "1", "device": "H100", "op_name": "block_sparse_attention"}
    shape = {
        "attn_dtype": "bfloat16",
        "batch_size": 1,
        "num_heads": 8,
        "num_key_value_heads": 8,
        "head_dim": 64,
    }
    rows = [
        head
        | shape
        | {"kernel_source": "k", "isl": isl, "local_blocks": local, "latency": local * isl / 4096}
        for local in (2, 8)
        for isl in (4096, 8192)
    ]
    db.import_frame(pd.DataFrame(rows))
    assert points(perfdb.plot.curve(db, x="isl", local_blocks=2), "markers") == [(4096, 2), (8192, 4)]
    assert points(perfdb.plot.curve(db, x="isl"), "markers", "local_blocks=8") == [(4096, 8), (8192, 16)]


def test_every_op_that_perfdb_measured_has_a_curve(bundled):
    measured = bundled.series().query("rows > 0 and timing != 'unknown'")
    for _, series in measured.sort_values("rows").drop_duplicates("op_name").iterrows():
        figure = perfdb.plot.curve(bundled, **series.drop(["rows", "trials", "unusable"]).dropna())
        assert points(figure, "markers") and points(figure, "lines"), series


def test_an_undeclared_op_has_a_curve_and_no_roofline(db):
    head = {"framework": "x", "version": "1", "device": "Chip", "op_name": "norm", "kernel_source": "k"}
    db.import_frame(pd.DataFrame([{**head, "tokens": n, "latency": n / 64} for n in (64, 256)]))
    assert points(perfdb.plot.curve(db), "markers") == [(64, 1), (256, 4)]
    with pytest.raises(perfdb.PerfDBError, match="no FLOPs"):
        perfdb.plot.roofline(db)


def test_the_roofline_is_the_data_sheet_s(bundled):
    shape = {"num_heads": 16, "batch_size": 4, "isl": 1024}
    figure = perfdb.plot.roofline(bundled, **DECODE, **shape)
    [latency] = bundled.measurements(**DECODE, **shape | {"isl": 1, "step": 1023})["latency"]
    flops, moved = 2 * 1088 * 16 * 4 * 1024, 2 * (576 * 4 * 1024 + 1088 * 16 * 4)
    assert points(figure, "markers") == [pytest.approx((flops / moved, flops / latency / 1e9))]
    assert points(figure, "lines")[1] == pytest.approx((362 / 0.864, 362))
    assert f"reaches {moved / latency / 864e6:.0%} of" in figure.layout.title.subtitle.text


def test_a_comparison_shows_the_speed_up(db):
    rows = sample_rows(
        4, num_heads=16, batch_size=1, isl=[256, 512, 1024, 2048], latency=[1.0, 2.0, 4.0, 8.0]
    )
    db.import_frame(pd.concat([rows, rows.assign(version="2", latency=rows["latency"] * 1.5)]))
    ratio = dict(points(perfdb.plot.comparison(db, "version=2", {"version": "0.12.0"}), "lines", "speed-up"))
    assert [ratio[isl] for isl in rows["isl"]] == pytest.approx([1.5] * 4, rel=0.02)


@pytest.mark.parametrize(
    ("isl", "sentence"),
    [
        (
            [256, 512, 1024, 2048],
            r"VLLM 0.12.0 is 1.50x as fast as VLLM 2 \(1.50x to 1.50x\), over the 4 shapes",
        ),
        ([300, 600, 1200, 2400], r"VLLM 0.12.0 is 1\.\d+x as fast as VLLM 2 .* only modelled"),
    ],
)
def test_a_comparison_names_the_faster_side_and_its_evidence(db, isl, sentence):
    shape = {"num_heads": 16, "batch_size": 1, "device": "H200"}
    db.import_frame(sample_rows(4, **shape, isl=[256, 512, 1024, 2048], latency=[1.0, 2.0, 4.0, 8.0]))
    db.import_frame(sample_rows(4, **shape, version="2", isl=isl, latency=[1.5 * n / 256 for n in isl]))
    for sides in (("version=2", "version=0.12.0"), ("version=0.12.0", "version=2")):
        layout = perfdb.plot.comparison(db, *sides).layout
        assert re.search(sentence, layout.title.subtitle.text.replace("<br>", " "))
        assert [(line.yref, line.y0, line.y1) for line in layout.shapes] == [("y2", 1, 1)]


def test_the_heat_map_shows_each_shape_s_best_trial(db):
    db.import_bytes(trial_records(), "trials.jsonl")
    [heat] = perfdb.plot.configs(db, x="isl", y="batch_size").data
    assert (heat.x, heat.y) == (("4K", "8K"), ("1", "2"))
    assert [list(line) for line in heat.text] == [["<b>2</b><br>3.00x"] * 2, ["<b>4</b><br>3.00x"] * 2]
    assert np.allclose(perfdb.plot.configs(db, color="speedup").data[0].z, 3)


def test_the_heat_map_of_a_published_table(bundled, cli):
    flags = ["--op-name=generation_mla", "--device=MetaX", "--batch-size=1,64", "--isl=2048,4096"]
    [heat] = json.loads(cli("plot", "configs", *flags, "--color=num_kv_splits", "--json")[1])["data"]
    assert heat["text"][1][0] == "<b>3</b>"


def test_the_command_writes_a_page_that_needs_no_network(bundled, cli, tmp_path):
    assert (
        cli("plot", "roofline", "--op-name=context_mla", "--device=L40S", "--out", tmp_path / "a.html")[0]
        == 0
    )
    page = (tmp_path / "a.html").read_text()
    assert "context_mla on NVIDIA L40S" in page
    assert "<script src" not in page and len(page) > 2**20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pie"], "there are curve, roofline"),
        (["curve", "--x=latency"], "must be one of .*isl"),
        (["curve", "--x=isl", "--by=isl"], "by is 'isl'"),
        (["curve", "--by=none", "--lines=1,2"], "`by` names"),
        (["curve", "--lines=1,2,3,4,5,6,7,8,9,10,11"], "the most is 10"),
        (["curve", "--colour=red"], "no field 'colour'"),
        (["curve", "--batch-size=0"], "batch_size"),
        (["curve", "--mla-dtype=fp8"], "those that exist"),
        (["curve", "--out=a.png"], ".html, .json"),
        (["roofline", "--isl=7"], "no rows have isl=7"),
        (["comparison"], "baseline is missing"),
        (["comparison", "--baseline=device=L40S", "--candidate=op_name=generation_mla"], "one op"),
        (["configs"], "trials|L40S"),
    ],
)
def test_a_refusal_names_its_cause(bundled, cli, arguments, message):
    status, _, errors = cli("plot", *arguments, "--op-name=context_mla", "--device=L40S", "--json")
    assert status == 1 and re.search(message, errors), errors


def test_results_show_in_jupyter_with_their_text_as_text():
    shown = perfdb.Prediction(1.23456789, 1, 2, "measured", {"device": "<b>"}, ["<i>"])._repr_html_()
    assert "1.2346" in shown and "&lt;b&gt;" in shown and "&lt;i&gt;" in shown


def test_the_example_notebook_runs(bundled, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    notebook = nbformat.read(ROOT / "examples" / "tour.ipynb", 4)
    nbclient.execute(notebook, cwd=ROOT / "examples", startup_timeout=300)
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("application/vnd.plotly.v1+json" in data for data in shown) == 4
