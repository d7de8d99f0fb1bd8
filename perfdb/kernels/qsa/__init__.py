"""Qwen sparse attention: an indexer picks 512 blocks of 4 tokens a query, and attention reads only those."""
