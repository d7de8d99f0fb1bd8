"""The deployments that carry a load within limits on its latencies."""
