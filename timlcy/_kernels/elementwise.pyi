from timlcy._engine import Operand
from timlcy._kernels.executor import Step

class Unary(Step):
    def __init__(
        self, y: Operand, x: Operand, function: int, constants: tuple[float, ...]
    ) -> None: ...

class UnaryGradient(Step):
    def __init__(
        self, y: Operand, at: Operand, dy: Operand, function: int, constants: tuple[float, ...]
    ) -> None: ...

class Binary(Step):
    def __init__(
        self, y: Operand, a: Operand, b: Operand, operation: int, limits: tuple[float, float]
    ) -> None: ...

class Copy(Step):
    def __init__(self, y: Operand, x: Operand) -> None: ...
