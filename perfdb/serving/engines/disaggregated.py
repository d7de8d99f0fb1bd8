"""What real runs show of a prefill pool, as `python -m benchmarks.disaggregated` scores it."""

from perfdb.serving.cost.overheads import Accuracy, ErrorRange

DISAGGREGATED_ACCURACY = Accuracy(ttft=ErrorRange(0.3, 13.5), tpot=ErrorRange(0.66, 1.38))
DISAGGREGATED_WARNING = (
    "on real disaggregated runs TPOT is typically 16% off, and TTFT 43%, more often too low than too high; "
    "calibrate on a benchmark of your own"
)
