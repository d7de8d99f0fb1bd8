"""What a checkpoint's files say of how it is stored."""
