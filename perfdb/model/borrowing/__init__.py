"""This package predicts one device's latencies from those of others, which are called its lenders.

`scaling` carries each lender's latency over by the data sheets, and `similarity` says how far to trust it.
`prior` averages the lenders, `correction` fits what the device's own rows leave over, and `blend` hands over
to the device's own model as those rows grow.

A constant that names no other source was chosen for the least error on AIConfigurator 0.12.0's tables, with
each GPU left out in turn. `python -m benchmarks.borrowing` scores a change on tables that were not used.
"""
