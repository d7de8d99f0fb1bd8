"""What each serving engine does: its defaults, scheduler, cache, memory and command."""
