"""Ragged paged attention on TPUs, with the semantics of tpu-inference's v3 kernel."""
