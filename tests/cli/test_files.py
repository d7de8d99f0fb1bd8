"""No output replaces a database, an input or another output, by any path or link."""

import os
import stat
from pathlib import Path

import pytest
import typer

from perfdb.cli import build_app
from perfdb.cli.arguments import FieldsCommand
from perfdb.cli.files import output_file
from tests.support.samples import sample_rows

SERVER = ["--model", "Llama-3.1-8B", "--device", "H100", "--framework", "torch"]
LOAD = ["--isl", 100, "--osl", 5, "--concurrency", 1]
SHAPE = ["--op-name", "context_mla", "--device", "L40S"]


def spelled_otherwise(path, link):
    return Path("..", Path.cwd().name, path)


def soft_link(path, link):
    link.symlink_to(path)
    return link


def hard_link(path, link):
    link.hardlink_to(path)
    return link


def linked_folder(path, link):
    Path("here").symlink_to(".")
    return "here" / path


WAYS = [lambda path, link: path, spelled_otherwise, soft_link, hard_link, linked_folder]


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("way", WAYS)
def test_the_database_stays(db, sqlite_url, cli, way):
    db.import_frame(sample_rows(3))
    status, _, errors = cli("--db", sqlite_url, "export", "--out", way(Path("perf.db"), Path("rows.csv")))
    assert (status, "would destroy the database" in errors, len(db.measurements())) == (1, True, 3)


@pytest.mark.parametrize("suffix", ["", "-wal", "-shm", "-journal"])
@pytest.mark.parametrize(
    ("command", "out"),
    [
        (["export"], "out.csv"),
        (["predict", "--file", "queries.csv"], "out.csv"),
        (["export-configs", *SHAPE], "out.json"),
        (["plot", "curve", *SHAPE], "out.html"),
        (["simulate", *SERVER, *LOAD], "out.csv"),
        (["collect", "gemm"], "out.jsonl"),
        (["tune", "gemm"], "out.jsonl"),
    ],
    ids=lambda value: value[0],
)
def test_no_command_writes_to_a_file_of_the_database(db, sqlite_url, cli, command, out, suffix):
    Path(out).symlink_to(f"perf.db{suffix}")
    status, _, errors = cli("--db", sqlite_url, *command, "--out", out)
    assert (status, "would destroy the database" in errors) == (1, True)


def test_a_database_that_the_command_creates_or_reaches_by_a_server_stays(cli, server):
    for url, out in (("sqlite:///new.db", "new.db"), (server, "perf.db")):
        assert cli("--db", url, "export", "--out", out)[0] == 1
        assert Path(out).read_bytes().startswith(b"SQLite")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("command", "read"),
    [
        (["simulate", *SERVER, "--requests", "own.csv", "--out"], "own.csv"),
        (["simulate", *SERVER, "--requests=~/own.csv", "--steps"], "own.csv"),
        (["simulate", *SERVER[2:], *LOAD, "--model", ".", "--plot"], "config.json"),
        (["simulate", *SERVER[2:], *LOAD, "--model", "config.json", "--out"], "hf_quant_config.json"),
        (["predict", "--file", "own.csv", "--out"], "own.csv"),
        (["predict", "--file", "own.csv", "--borrow", "--device", "gpu.json", "--out"], "gpu.json"),
        (["collect", "gemm", "--sweep", "shapes.jsonl", "--out"], "shapes.jsonl"),
    ],
)
def test_an_input_stays(cli, monkeypatch, tmp_path, command, read, way):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path(read).write_text("mine")
    status, _, errors = cli(*command, way(Path(read), Path(f"link{Path(read).suffix}")))
    assert (status, "which is an input" in errors, Path(read).read_text()) == (1, True, "mine")


@pytest.mark.parametrize("way", [spelled_otherwise, soft_link, linked_folder])
def test_two_outputs_are_two_files(cli, way):
    other = way(Path("run.json"), Path("link.json"))
    status, _, errors = cli("simulate", *SERVER, *LOAD, "--out", "run.json", "--plot", other)
    assert (status, "another output" in errors, Path("run.json").exists()) == (1, True, False)


def test_every_command_with_an_output_is_checked():
    for command in typer.main.get_command(build_app()).commands.values():
        for option in (each for each in command.params if each.name in ("out", "steps", "plot")):
            assert isinstance(command, FieldsCommand) and option.callback, (command.name, option.name)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o755])
def test_a_replaced_file_keeps_its_mode_and_its_links(db, sqlite_url, cli, mode):
    db.import_frame(sample_rows(3))
    Path("L40S").write_text("old")
    Path("L40S").chmod(mode)
    Path("link.csv").symlink_to("L40S")
    assert cli("--db", sqlite_url, "export", "--device", "L40S", "--out", "link.csv")[0] == 0
    assert Path("link.csv").is_symlink() and Path("L40S").read_text().count("\n") == 4
    assert stat.S_IMODE(Path("L40S").stat().st_mode) == mode


def test_a_draft_is_private_and_a_failure_leaves_the_old_file():
    Path("old.csv").write_text("old")
    with pytest.raises(ZeroDivisionError), output_file(Path("old.csv")) as draft:
        assert stat.S_IMODE(os.fstat(draft.fileno()).st_mode) == 0o600
        draft.write(b"new")
        raise ZeroDivisionError
    assert (os.listdir(), Path("old.csv").read_text()) == (["old.csv"], "old")  # noqa: PTH208
