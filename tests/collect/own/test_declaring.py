"""What a user's file is refused for, and what its version follows."""

import sys

import pytest

import perfdb
from perfdb import PerfDBError
from perfdb.collect.own.finding import op_to_measure
from tests.support.own_op import DECLARATION, KERNEL, write_own_op


def version_of(target):
    return op_to_measure(target).bench.implementations[0].version()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"double",', '"gemm",', r"perfdb has an op named gemm.*double\.py, line 6"),
        ('"double",', '"My op",', "the op's name is 'My op'"),
        ("[8, 32]", "[8, 1.5]", "n is '1.5'; it must be a whole number"),
        ('"float32"', '["float32", 4]', "give all text, all booleans or all numbers"),
        ("[8, 32]", "[]", "no values for n"),
        ('{"n": [8, 32]}', '["n"]', "must be a dict"),
        ('"n": [8, 32]', '"n": 8, "budget": 1', "budget, which perfdb uses"),
        ("lambda n, dtype", "lambda m, dtype", "inputs takes m; it can take, by name, n, dtype, device"),
        ("2 * n *", "2 * m *", "bytes: 'm' cannot be part of a formula; it may hold n, itemsize"),
        ('"2 * n * itemsize(dtype)"', "lambda n: n", "bytes: a formula is text"),
        ("    reference=lambda x: x + x,\n", "", "missing 1 required keyword-only argument: 'reference'"),
        ('lambda n: {"pause_ms": [6, 1]}', '{"pause": [1]}', "'pause', which the function does not take"),
        ('lambda n: {"pause_ms": [6, 1]}', '{"pause_ms": [np.float32]}', "only numbers, text"),
        ('lambda n: {"pause_ms": [6, 1]}', '{"pause_ms": []}', "not be empty"),
        ("(op, ", '(op, platforms="gpu", ', "platforms is 'gpu'"),
        ("(op, ", '(op, sources=["gone.cu"], ', "cannot read .*gone.cu"),
        ("(op, ", '("gem", ', "no op is named 'gem'"),
        (
            '(op, configs=lambda n: {"pause_ms": [6, 1]})',
            '("ragged_paged_attention")',
            "takes no implementations but perfdb's",
        ),
        (
            '(op, configs=lambda n: {"pause_ms": [6, 1]})',
            '("gemm")',
            "takes x, pause_ms; .* activations, weights",
        ),
        ('(op, configs=lambda n: {"pause_ms": [6, 1]})', "", r"write @perfdb.implementation\(op\)"),
        (
            "    return doubled(x, pause_ms)",
            "    ...\nperfdb.connect('sqlite://').collect(sleepy)",
            "put that under",
        ),
        ("@perfdb", "#", "has no function under @perfdb.implementation"),
        ("import numpy as np", "import numpy as", r"SyntaxError.*line 1"),
        ("import numpy as np", "import absent", r"No module named 'absent' \(double\.py, line 1\)"),
        ("import numpy as np", "raise SystemExit(0)", "SystemExit"),
    ],
)
def test_a_fault_in_a_file_is_named(tmp_path, old, new, message):
    assert old in DECLARATION
    with pytest.raises(PerfDBError, match=message):
        op_to_measure(write_own_op(tmp_path, DECLARATION.replace(old, new)))


def test_a_file_of_several_ops_is_asked_for_one(tmp_path):
    second = '@perfdb.implementation("gemm")\ndef mine(activations, weights): ...\n'
    file = write_own_op(tmp_path, DECLARATION + second)
    with pytest.raises(PerfDBError, match=r"implements double, gemm; name one, as in .*double\.py:double"):
        op_to_measure(file)
    assert [impl.name for impl in op_to_measure(f"{file}:gemm").bench.implementations] == ["mine"]


def test_the_version_follows_the_code_and_its_imports_but_not_its_place_or_comments(tmp_path):
    first = version_of(write_own_op(tmp_path / "a"))
    as_saved_on_windows = write_own_op(tmp_path / "b")
    as_saved_on_windows.write_text(f"# a note\n{DECLARATION}", "utf-8-sig", newline="\r\n")
    assert version_of(as_saved_on_windows) == first
    edits = [
        write_own_op(tmp_path / "c", kernel=KERNEL.replace("2 * x", "x * 2")),
        write_own_op(tmp_path / "d", DECLARATION.replace("x + x", "x * 2")),
    ]
    assert len({first, *map(version_of, edits)}) == 3


def test_the_version_follows_a_named_source(tmp_path):
    file = write_own_op(tmp_path, DECLARATION.replace("(op, ", '(op, sources="double.py.cu", '))
    versions = set()
    for text in ("one", "other"):
        (tmp_path / "double.py.cu").write_text(text)
        versions.add(version_of(file))
    assert len(versions) == 2


def test_a_notebooks_version_follows_what_the_function_refers_to_in_any_cell():
    def run_cell(text, filename):
        names = {"__name__": "__main__"}
        exec(compile(text.replace("from doubling import doubled", ""), filename, "exec"), names)
        return version_of(names["sleepy"])

    cell = KERNEL + DECLARATION
    assert run_cell(cell, "<cell 1>") == run_cell(f"unused = 1\n\n{cell}", "<cell 7>")
    assert run_cell(cell, "<cell 1>") != run_cell(cell.replace("1000", "999"), "<cell 1>")
    with pytest.raises(PerfDBError, match="cannot be sent to the worker"):
        run_cell(f"import threading\nlock = threading.Lock()\n{cell}".replace("2 * x", "lock"), "<cell 1>")


def test_an_implementation_is_still_its_function():
    @perfdb.implementation("gemm", configs={"scale": [2, 3]})
    def product(activations, weights, scale):
        return activations * weights * scale

    assert (product(1, 5), product(1, 5, scale=3), product(1, 5, 4)) == (10, 15, 20)


def test_an_installed_package_offers_its_op_and_only_measuring_loads_it(tmp_path, monkeypatch, db):
    site = tmp_path / "site-packages"
    (site / "mine-1.dist-info").mkdir(parents=True)
    (site / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (site / "mine-1.dist-info/entry_points.txt").write_text(
        "[perfdb.ops]\ndouble = mine.double\nbad = gone\ngemm = matmul\n"
    )
    (site / "matmul.py").write_text("import perfdb\n@perfdb.implementation('gemm')\ndef mm(weights): ...")
    write_own_op(site / "mine", DECLARATION.replace("from doubling", "from .doubling"))
    monkeypatch.syspath_prepend(site)
    [device] = db.collect("double", n=8)["device"]
    for name in ("mine", "mine.double", "mine.doubling"):
        del sys.modules[name]
    assert db.predict(op_name="double", device=device, n=8).latency_ms > 6
    assert db.recommend(op_name="double", device=device, n=8).config == {"pause_ms": 6}
    assert "mine" not in sys.modules
    with pytest.raises(PerfDBError, match="gemm has no --impl 'nn'; it has torch, mm"):
        db.collect("gemm", impl="nn")
    with pytest.raises(PerfDBError, match="cannot load the entry point bad = gone"):
        db.collect("bad")
    with pytest.raises(PerfDBError, match=r"give the \.py file that declares yours, or one of bad, double"):
        db.collect("triple")
