"""The latency model of one series.

    log latency = backbone(shape) + f(shape) + noise

The backbone is a parametric mean function, built on the op's FLOPs, bytes and tiles. f is a Gaussian
process. Its posterior is tabulated on a lattice when the model is fitted, so a query only interpolates.

`fit.py` runs the steps of fitting in order, and `model.py` answers queries from the result.
"""
