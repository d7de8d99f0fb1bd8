"""The requests that a deployment is given: a trace, a synthetic load, or a benchmark's measured run."""
