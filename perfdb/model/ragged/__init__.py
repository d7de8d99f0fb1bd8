"""The latency of batches that are ragged or share prefixes, from that of equal and separate sequences."""
