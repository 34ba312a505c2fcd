from timlcy._engine import Operand
from timlcy._kernels.executor import Step

class Resample(Step):
    def __init__(self, x: Operand, y: Operand, table: Operand, shape: tuple[int, ...]) -> None: ...
