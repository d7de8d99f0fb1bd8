"""The requests that a deployment is given: a trace, a made-up load, or a benchmark's measured run."""
