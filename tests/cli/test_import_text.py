import json
import shutil

from perfdb.cli.import_text import grouped
from perfdb.core.names import DENSE_OPS
from perfdb.core.paths import shipped
from tests.support import made_up


def test_an_import_of_many_files_ends_in_a_summary(cli, sqlite_url, tmp_path):
    (folder := tmp_path / "tables").mkdir()
    for op_name in DENSE_OPS:
        made_up.rows(op_name).head(4).to_csv(folder / f"{op_name}.csv", index=False)
    for version in "2345":
        rows = made_up.rows("gemm", version=version).head(4)
        rows.assign(latency=[0, 0, 1, 1]).to_csv(folder / f"gemm_{version}.csv", index=False)
    _, out, err = cli("--db", sqlite_url, "import", folder)
    [warning] = [line for line in err.splitlines() if "not a positive number" in line]
    assert warning.startswith(f"warning: 4 files, such as {folder}/gemm_2.csv: latency")
    assert out.splitlines()[-1].split() == ["NVIDIA", "H200", "vllm", "1.0"]
    again = json.loads(cli("--db", sqlite_url, "import", folder, "--json")[1])
    assert (again["added"], sum("not a positive number" in each for each in again["warnings"])) == (0, 4)


def test_warnings_that_name_a_run_are_all_shown():
    messages = [f"{n}.csv: 3 rows contradict stored ones; `perfdb confirm {n}ab{n}`" for n in range(9)]
    assert list(grouped(messages)) == messages


def test_a_bundled_table_is_not_stored_again_from_the_wheel(db, tmp_path):
    [bundled] = shipped("data").glob("aiconfigurator/*/comm/vllm/*/custom_allreduce_perf.parquet")
    added = db.import_file(bundled).added
    again = db.import_file(shutil.copy(bundled, tmp_path))
    assert (again.added, again.already_stored, len(db.runs())) == (0, added, 1)
