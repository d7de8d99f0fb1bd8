"""Slow work, kept apart from the event loop. docs/architecture.md says how a route opts in."""
