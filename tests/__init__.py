import gc

# For the tests and the programs in tests/support. At Python's own 700, collecting takes a quarter of imports.
gc.set_threshold(50_000)
