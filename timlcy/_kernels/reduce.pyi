from timlcy._engine import Operand
from timlcy._kernels.executor import Step

class Reduce(Step):
    def __init__(
        self,
        x: Operand,
        y: Operand,
        shape: tuple[int, ...],
        operation: int,
        scale: float,
        over: str,
    ) -> None: ...
