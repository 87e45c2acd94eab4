"""Interleaved timing. A machine's speed drifts, so compare contenders by the median of their ratios in each round."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

SECONDS_PER_ROUND = 0.3


def time_call(call: Callable[[], Any]) -> float:
    """The median time of a warm call."""
    call()
    times: list[float] = []
    end = time.perf_counter() + SECONDS_PER_ROUND
    while (start := time.perf_counter()) < end or not times:
        call()
        times.append(time.perf_counter() - start)
    time.sleep(0.1)  # lets the contender's threads stop spinning
    return statistics.median(times)


class InterleavedTimings:
    def __init__(self, timers: Mapping[str, Callable[[], float]], rounds: int) -> None:
        """Runs every timer once in each round. A timer returns the seconds that it measured."""
        self._rounds = [{name: timer() for name, timer in timers.items()} for _ in range(rounds)]

    def seconds(self, name: str) -> float:
        return statistics.median(times[name] for times in self._rounds)

    def ratio(self, name: str, other: str) -> float:
        return statistics.median(times[name] / times[other] for times in self._rounds)
