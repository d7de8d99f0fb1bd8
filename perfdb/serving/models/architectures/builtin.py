"""The models that need no config.json, by their Hugging Face ids. Each family's file has its own."""

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.serving.models.architectures.families import families

BUILT_IN = {name: config for family in families() for name, config in family.built_in.items()}
_BY_SPELLING = {s.casefold(): name for name in BUILT_IN for s in (name, name.partition("/")[2])}


def built_in_name(spelling: str) -> str | None:
    """Returns the id of a built-in model, or None. Case does not matter, and the owner may be left out."""
    return _BY_SPELLING.get(spelling.strip().casefold().replace("meta-llama-3", "llama-3"))


def unknown_model(name: object) -> PerfDBError:
    spelling = str(name).strip().casefold()
    longer = [full for each, full in _BY_SPELLING.items() if spelling and each.startswith(spelling)]
    guess = f" (did you mean {listing(longer, 3, ' or ')}?)" if longer else ""
    return PerfDBError(
        f"model {shown(name)} is not built in{guess}, and nothing is downloaded; give its config.json "
        f"(a mapping; Python and the command line also read a path), or one of {listing(BUILT_IN, 80)}",
        "not_found",
    )
