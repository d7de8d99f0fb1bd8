"""The database. No other package speaks SQL."""
