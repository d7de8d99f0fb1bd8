"""Reading and writing files. Bytes and frames in, checked rows out; no SQL."""
