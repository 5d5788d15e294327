"""What is claimed, and when."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter

from pbspy.sched.capacity.free_amounts import Free, Take, after, least

_end = attrgetter("end")
_STRIDES = 512, 64, 8  # how many claims a search steps over at once


@dataclass(frozen=True, eq=False, slots=True)
class Claim:
    """Spans are half-open: a claim that ends at noon fits before one that starts at noon."""

    owner: str
    start: int
    end: int
    takes: tuple[Take, ...]


class Timeline:
    """It knows nothing of jobs or reservations.

    A claim that has begun counts against the present until it is removed, even past its end; for any
    later time it is taken to be over. Free amounts only fall where a claim starts, so those are the only
    times whose state is kept: a running job costs the future starts that it spans, not the other jobs.
    """

    def __init__(self, capacity: Free, now: int) -> None:
        self.capacity = self.present = capacity
        self.now = now
        self.starts: list[int] = []  # of the claims to come, ascending and distinct
        self._states: list[Free] = []  # at each of `starts`
        self._starting: dict[int, list[Claim]] = {}
        self._by_end: list[Claim] = []
        self._least_so_far: list[Free] = []  # from now to each of `starts`, as far as has been asked
        self._last_step: dict[int, tuple[Free, tuple[Take, ...], Free]] = {}  # by sign

    def advance(self, now: int) -> None:
        """Time never goes back, whatever the clock does."""
        self.now = max(now, self.now)
        if begun := bisect_right(self.starts, self.now):
            for start in self.starts[:begun]:
                for claim in self._starting.pop(start):
                    self.present = after(self.present, claim.takes)
            del self.starts[:begun], self._states[:begun]
            self._least_so_far.clear()

    def add(self, claim: Claim) -> None:
        if claim.start > self.now:
            if claim.start not in self._starting:
                at = bisect_left(self.starts, claim.start)
                self._states.insert(at, self.at(claim.start))
                self.starts.insert(at, claim.start)
            self._starting.setdefault(claim.start, []).append(claim)
        insort(self._by_end, claim, key=_end)
        self._shift(claim, -1)

    def remove(self, claim: Claim) -> None:
        del self._by_end[self._by_end.index(claim, bisect_left(self._by_end, claim.end, key=_end))]
        if claim.start > self.now:
            self._starting[claim.start].remove(claim)
            if not self._starting[claim.start]:
                at = bisect_left(self.starts, claim.start)
                del self._starting[claim.start], self.starts[at], self._states[at]
        self._shift(claim, 1)

    def _shift(self, claim: Claim, sign: int) -> None:
        self._least_so_far.clear()
        if claim.start <= self.now:
            self.present = after(self.present, claim.takes, sign)
        for at in range(bisect_left(self.starts, claim.start), bisect_left(self.starts, claim.end)):
            self._states[at] = self._after(self._states[at], claim.takes, sign)

    def _after(self, state: Free, takes: tuple[Take, ...], sign: int) -> Free:
        """Each occurrence of a standing reservation takes the same two steps, and may share their states."""
        last = self._last_step.get(sign)
        if last is None or last[1] is not takes or last[0] != state:
            last = self._last_step[sign] = state, takes, after(state, takes, sign)
        return last[2]

    def claims_during(self, start: int, end: int) -> list[Claim]:
        first = 0 if start <= self.now else bisect_right(self._by_end, start, key=_end)
        return [claim for claim in self._by_end[first:] if claim.start < end]

    def at(self, time: int) -> Free:
        if time <= self.now:
            return self.present
        known = bisect_right(self.starts, time)
        state = self._states[known - 1] if known else self.present
        first = bisect_right(self._by_end, self.starts[known - 1], key=_end) if known else 0
        ended = self._by_end[first : bisect_right(self._by_end, time, key=_end)]
        if len(ended) == 1:
            return self._after(state, ended[0].takes, 1)
        return after(state, [take for claim in ended for take in claim.takes], 1) if ended else state

    def during(self, start: int, end: int, at_start: Free | None = None) -> Free:
        """What is free throughout. A caller that has `at(start)` may pass it."""
        last = bisect_left(self.starts, end)
        if start <= self.now:
            known = self._least_so_far
            while len(known) < last:
                known.append(least(known[-1] if known else self.present, self._states[len(known)]))
            return known[last - 1] if last else self.present
        free = at_start or self.at(start)
        for state in self._states[bisect_right(self.starts, start) : last]:
            free = least(free, state)
        return free

    def last_blocked(self, start: int, end: int, enough: Callable[[Free], object]) -> int:
        """No window that begins by then and lasts until `end` has `enough` free. -1 if none is known.

        Without this, a long window would be tried in each gap of a series with thousands of occurrences.
        """
        inside = self.starts[bisect_right(self.starts, start) : bisect_left(self.starts, end)]
        full = bisect_left(inside, True, key=lambda time: bool(enough(self.during(time, end))))
        return inside[full - 1] if full else -1

    def openings(
        self, since: int, enough: Callable[[Free], object] | None = None
    ) -> Iterator[tuple[int, Free]]:
        """`since`, which is after now, and each later time when a claim ends, with what is then free.

        Whatever can start at all can start at one of these. Do not change the timeline meanwhile.
        Times at which there is not `enough` free may be left out.
        """
        claims = self._by_end
        starts = self.starts
        time = since
        state = self.at(since)
        ending = bisect_right(claims, time, key=_end)
        starting = bisect_right(starts, time)
        retry = 0
        while True:
            yield time, state
            if enough and ending >= retry:
                ending, state = self._skip(
                    ending, state, starts[starting] if starting < len(starts) else None, enough
                )
                retry = ending + _STRIDES[-1]
            if ending == len(claims):
                return
            time = claims[ending].end
            counted = 0
            while starting < len(starts) and starts[starting] <= time:
                state = self._states[starting]
                counted = starts[starting]
                starting += 1
            while ending < len(claims) and claims[ending].end == time:
                if time > counted:
                    state = self._after(state, claims[ending].takes, 1)
                ending += 1

    def _skip(
        self, ending: int, state: Free, limit: int | None, enough: Callable[[Free], object]
    ) -> tuple[int, Free]:
        """Until the next start more only comes free: what is too little after a stride was so within it."""
        claims = self._by_end
        last = len(claims) if limit is None else bisect_left(claims, limit, key=_end)
        for stride in _STRIDES:
            while ending + stride <= last:
                upto = bisect_right(claims, claims[ending + stride - 1].end, key=_end)
                later = after(state, [take for claim in claims[ending:upto] for take in claim.takes], 1)
                if enough(later):
                    break
                ending = upto
                state = later
        return ending, state
