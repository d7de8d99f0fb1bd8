"""The kinds of block that layers are made of, one a file."""
