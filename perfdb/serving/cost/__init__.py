"""The GPU time of one step of a server."""
