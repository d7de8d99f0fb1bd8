"""A pool process does not grow with the configs that it has seen."""

import gc
import weakref
from contextlib import closing

from perfdb.api.work.runners import InProcesses
from tests.support.jobs import is_cycle_freed, leave_a_cycle
from tests.support.samples import sample_rows


def test_an_old_snapshot_is_freed_without_the_collector(db):
    db.import_frame(sample_rows(3))
    gc.disable()
    try:
        db.catalog.now().choice({"op_name": "context_mla"})
        old = weakref.ref(db.catalog.now())
        db.import_frame(sample_rows(6))
        db.catalog.now()
        assert old() is None
    finally:
        gc.enable()


def test_a_new_description_of_a_device_reads_no_rows_again(bundled, monkeypatch):
    query = {"model": "Llama-3.1-8B", "framework": "torch", "isl": 100, "osl": 5, "batch_size": 2}
    bundled.estimate(**query, device="H100")
    monkeypatch.setattr(bundled.models, "rows_of", None)
    assert bundled.estimate(**query, device={"name": "H100", "memory_gib": 71}).ttft_ms > 0


def test_a_process_frees_the_cycles_that_a_job_leaves(sqlite_url, monkeypatch):
    monkeypatch.setenv("PERFDB_URL", sqlite_url)
    with closing(InProcesses()) as runner:
        assert runner.run("job", leave_a_cycle, lambda count: None) is False
        assert runner.run("job", is_cycle_freed, lambda count: None) is True
