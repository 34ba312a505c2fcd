from timlcy._engine import Operand
from timlcy._kernels.executor import Step

class MatrixVector(Step):
    def __init__(
        self,
        x: Operand,
        y: Operand,
        weights: Operand,
        bias: Operand | None,
        depth: int,
        outputs: int,
        width: int,
        limits: tuple[float, float],
    ) -> None: ...
