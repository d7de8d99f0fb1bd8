"""Tells which facts of a release's public surface the changelog takes back.

An item under "### Removed" in a later release does so with names in backticks. One that is wholly gone,
such as `perfdb rank`, `db.rank`, `GET /v1/rank` or `perfdb.Plan.front`, takes all its facts with it. For a
part of something that remains, the item names both, as in "`db.plan` no longer takes `mode`". The other
arguments may then move.
"""

import re

FACT = re.compile(
    r"(?P<subject>.+?) "
    r"(?:exists|(?:takes|requires|gives|is known as|has(?: among its \w+| the code)?) (?P<part>.+?))"
    r"(?: by keyword|(?P<position> at position \d+))?"
)


def removals_since(changelog, version):
    """Return the names in each item that a release after `version` lists as removed."""
    later, heading, _ = changelog.partition(f"\n## {version}\n")
    assert heading, f"the changelog has no release {version}"
    sections = re.findall(r"^### Removed\n(.*?)(?=^##|\Z)", later, re.MULTILINE | re.DOTALL)
    items = [item for section in sections for item in re.split(r"^- ", section, flags=re.MULTILINE)]
    return [{re.sub(r"^db\.", "Connection.", name) for name in re.findall("`(.+?)`", item)} for item in items]


def unlisted(facts, removals, today):
    """Return those of the facts that no removal accounts for."""
    remaining = {FACT.fullmatch(fact)["subject"] for fact in today}

    def is_listed(fact, names):
        subject, part, position = FACT.fullmatch(fact).groups()
        if any(f"{subject}.{part}.".startswith(f"{gone}.") for gone in names - remaining):
            return True
        return subject in names and (part in names or position is not None)

    return sorted(fact for fact in facts if not any(is_listed(fact, names) for names in removals))
