"""The requests that are decoding, kept so that any number of steps takes constant time."""

import heapq
import math
from bisect import bisect_right

from perfdb.serving.engines.scheduling.request import Request


class Decoding:
    """Every step gives each request as many tokens, so one `position` counts them for all.

    With speculation a step yields `tokens_per_step` on average: at 2.5, two and three tokens in turn.
    """

    def __init__(self, block_size: int, tokens_per_step: float) -> None:
        self._block_size, self._tokens_per_step = block_size, tokens_per_step
        self._steps = 0
        self.position = 0
        self.joined_at: dict[Request, int] = {}  # a position for each request, in the order of admission
        self._ends: list[tuple[int, int, Request]] = []  # a heap by last position, then by admission
        self._admissions = 0
        self._admission: dict[Request, int] = {}  # an entry of the heap with another was left by a preemption
        self._end_sum = 0
        self._offset_sum = 0  # of each request's computed tokens less the position
        self._block_ends = [0] * block_size  # requests whose last block is full, by position % block_size

    def add(self, request: Request) -> None:
        self.joined_at[request] = self.position
        self._admissions += 1
        self._admission[request] = self._admissions
        end = self.position + request.osl - request.generated
        heapq.heappush(self._ends, (end, self._admissions, request))
        self._end_sum += end
        offset = request.computed - self.position
        self._offset_sum += offset
        self._block_ends[-offset % self._block_size] += 1

    def remove(self, request: Request) -> None:
        joined_at = self.joined_at.pop(request)
        offset = request.computed - joined_at
        self._end_sum -= joined_at + request.osl - request.generated
        self._offset_sum -= offset
        self._block_ends[-offset % self._block_size] -= 1
        request.computed += self.position - joined_at
        request.generated += self.position - joined_at
        del self._admission[request]
        while self._ends and self._admission.get(self._ends[0][2]) != self._ends[0][1]:
            heapq.heappop(self._ends)

    def advance(self, steps: int) -> list[Request]:
        """Returns the requests that these steps finish."""
        self._steps += steps
        self.position = int(self._steps * self._tokens_per_step)
        finished = []
        while self._ends and self._ends[0][0] <= self.position:
            finished.append(self._ends[0][2])
            self.remove(finished[-1])
        return finished

    def context_tokens(self) -> float:
        """Returns the context of all requests in the next step. At the mean yield, it is linear in steps."""
        return self._offset_sum + len(self.joined_at) * (self._steps * self._tokens_per_step + 1)

    def remaining_tokens(self) -> int:
        return self._end_sum - len(self.joined_at) * self.position

    def generated(self, request: Request) -> int:
        return request.generated + self.position - self.joined_at[request]

    def blocks_for(self, steps: int) -> int:
        """Returns the new blocks that all requests need for the next steps."""
        tokens = int((self._steps + steps) * self._tokens_per_step) - self.position
        first = self.position % self._block_size
        if tokens == 1:
            return self._block_ends[first]
        whole, rest = divmod(tokens, self._block_size)
        blocks = whole * len(self.joined_at) + sum(self._block_ends[first : first + rest])
        wrapped = first + rest - self._block_size
        return blocks + sum(self._block_ends[:wrapped]) if wrapped > 0 else blocks

    def steps_within(self, blocks: int) -> int:
        """Returns the steps up to the first that finishes a request, or as many as the blocks allow."""
        steps = math.ceil(self._ends[0][0] / self._tokens_per_step) - self._steps
        if steps <= 1:
            return 1
        upper_bound = len(self.joined_at) * (steps * self._tokens_per_step / self._block_size + 2)
        if upper_bound <= blocks or self.blocks_for(steps) <= blocks:
            return steps
        return bisect_right(range(1, steps), blocks, key=self.blocks_for)
