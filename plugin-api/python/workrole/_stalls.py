"""For how long the event loop, or the interpreter's lock, has been kept from the runs that wait for it."""

import time

TICK = 0.1


class Stalls:
    """`tick` is called every `TICK` seconds, as far as nothing blocks that."""

    def __init__(self) -> None:
        # One value, since other threads read it: the seconds of the past stalls, and the time of the last tick.
        self._state = (0.0, time.monotonic())

    def total(self) -> float:
        past, ticked = self._state
        late = time.monotonic() - ticked - TICK
        # A shorter wait is what a busy machine causes anyway.
        return past + late if late >= TICK else past

    def tick(self) -> None:
        self._state = (self.total(), time.monotonic())
