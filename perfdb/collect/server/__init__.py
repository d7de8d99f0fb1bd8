"""The client that drives a running OpenAI-compatible server, and times its tokens."""
