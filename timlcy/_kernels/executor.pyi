from collections.abc import Callable, Iterable

def cpu_features() -> dict[str, bool]: ...
def integer_features() -> dict[str, bool]: ...
def float16_features() -> dict[str, bool]: ...
def thread_limit() -> int: ...
def cpus_of_places() -> set[int]: ...
def share_steps_above(operations: float) -> None: ...
def startable_threads(wanted: int) -> int: ...

class Step: ...

class Contention:
    idle_threads: int
    def note_run(self, threads: int, seconds: float, cpu_seconds: float) -> None: ...

class Program:
    contention: Contention
    def __init__(
        self,
        steps: Iterable[Step],
        scratch: int,
        scratch_bytes: int,
        owners: object,
        overflow_error: Callable[[int], Exception] | None = None,
    ) -> None: ...
    def run(
        self,
        samples: int,
        threads: int,
        first_sample: int = 0,
        seed: int = 0,
        step: int = 0,
        rate: float = 0,
        gradient_scale: float = 1,
        timed: bool = False,
    ) -> list[float] | None: ...
