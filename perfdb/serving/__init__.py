"""From the latencies of single ops to those of a server."""
