"""Where the folders that ship with perfdb are."""

from pathlib import Path

from perfdb.core.errors import PerfDBError

_PACKAGE = Path(__file__).parents[1]


def shipped(folder: str) -> Path:
    """A top-level folder of the repository, which a wheel carries inside the package."""
    packaged = _PACKAGE / f"_{folder}"
    return packaged if packaged.is_dir() else _PACKAGE.parent / folder


def data_folder(create: bool = True) -> Path:
    """The folder of the user's own database, and of records that wait for a server."""
    import platformdirs  # a host that collects to a file need not have it

    try:
        return platformdirs.user_data_path("perfdb", ensure_exists=create)
    except OSError as error:
        raise PerfDBError(f"cannot create {error.filename}: {error.strerror}; set XDG_DATA_HOME") from None
