"""What was public in a release is still there, unless the changelog lists its removal."""

import pydoc
import re
import subprocess
import sys

import pytest

import perfdb
from tests.support.changelog import removals_since, unlisted
from tests.support.samples import ROOT
from tests.support.tpu.isolation import UNSHARE, environment

RELEASES = sorted((ROOT / "tests" / "frozen").glob("public-*.txt"))
CHANGELOG = (ROOT / "CHANGELOG.md").read_text()


@pytest.fixture(scope="module")
def today(bundled):
    """Listed in a process with no network, since it imports the TPU kernel."""
    line = [*UNSHARE, sys.executable, "-m", "tests.support.public_surface"]
    done = subprocess.run(line, capture_output=True, text=True, env=environment())
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines())


def broken_promises(released, today, removals):
    """Return what is gone and what is newly required of a released name, less what is listed."""
    gone = {fact for fact in released - today if " requires " not in fact}
    required = {fact for fact in today - released if f"{fact.partition(' requires ')[0]} exists" in released}
    return unlisted(gone | required, removals, today)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_nothing_public_is_gone_or_requires_more_unless_the_changelog_lists_it(release, today):
    removals = removals_since(CHANGELOG, release.stem.removeprefix("public-"))
    assert broken_promises(set(release.read_text().splitlines()), today, removals) == []


def test_the_changelog_opens_with_this_release():
    assert re.search("^## (.+)", CHANGELOG, re.MULTILINE)[1] == perfdb.__version__


BEFORE = {
    "perfdb rank exists",
    "perfdb rank takes --json",
    "Connection.plan exists",
    "Connection.plan takes mode at position 1",
    "Connection.plan takes mode by keyword",
    "Connection.plan takes router at position 2",
}
AFTER = {"Connection.plan exists", "Connection.plan takes router at position 1"}
RANK, MODE = "- `perfdb rank`.\n", "- `db.plan` no longer takes\n  `mode`.\n"


@pytest.mark.parametrize(
    ("entries", "still_promised"),
    [
        (f"### Removed\n{RANK}{MODE}## 1\n", None),
        (f"### Removed\n{MODE}## 1\n", "perfdb rank exists"),
        (f"### Removed\n{RANK}- `db.plan`\n- `mode`\n## 1\n", "Connection.plan takes mode by keyword"),
        (f"### Removed\n{MODE}### Added\n{RANK}## 1\n", "perfdb rank exists"),
        (f"### Removed\n{MODE}## 1\n### Removed\n{RANK}", "perfdb rank exists"),
    ],
)
def test_only_a_removal_that_a_later_release_names_is_allowed(entries, still_promised):
    broken = broken_promises(BEFORE, AFTER, removals_since(f"## 2\n{entries}", "1"))
    assert still_promised in broken if still_promised else broken == []


def test_a_new_requirement_breaks_a_promise():
    required = "Connection.plan requires mode"
    assert broken_promises(BEFORE, BEFORE | {required}, []) == [required]


@pytest.mark.parametrize("method", ["predict", "recommend", "compare"])
def test_the_example_that_help_shows_runs(bundled, method):
    shown = pydoc.render_doc(getattr(bundled, method), renderer=pydoc.plaintext)
    [example] = re.findall(rf"db\.{method}\(.*?\)", shown, re.DOTALL)
    assert eval(example, {"db": bundled}) is not None
