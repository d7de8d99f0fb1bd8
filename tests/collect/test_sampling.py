import itertools
import random

from perfdb.collect import sampling


def test_sampling_stops_when_the_noise_settles():
    noise = random.Random(0)

    def count(sigma):
        return sampling.sample(lambda n: [noise.gauss(1, sigma) for _ in range(n)], clock=lambda: 0).samples

    assert sampling.MIN_SAMPLES == count(0.001) < count(0.02) < count(0.2) == sampling.MAX_SAMPLES


def test_sampling_stops_at_the_time_cap_and_says_so():
    summary = sampling.sample(lambda n: [1.0, 2.0, 3.0, 4.0, 50.0], clock=itertools.count().__next__)
    assert (summary.median_ms, summary.samples, summary.settled) == (3, 5, False)
