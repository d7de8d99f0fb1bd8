"""The limits of one HTTP request."""

MAX_BATCH = 100_000  # queries
MAX_BODY_BYTES = 64 * 2**20
MAX_PAGE = 100_000  # rows
