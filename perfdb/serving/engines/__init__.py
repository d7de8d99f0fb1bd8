"""What serving engines do by default, what they add to their kernels, and which have been checked."""
