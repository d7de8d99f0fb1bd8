"""An engine's version, as its defaults and flags depend on it."""

from packaging.version import InvalidVersion, Version

OLDEST = Version("0")


def release_of(version: str | None) -> Version | None:
    """A candidate such as 1.3.0rc20 counts as its release. None if the text is no version."""
    try:
        return Version(Version(version or "").base_version)
    except InvalidVersion:
        return None
