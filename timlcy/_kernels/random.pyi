from timlcy._engine import Operand
from timlcy._kernels.executor import Step

class Dropout(Step):
    def __init__(self, x: Operand, y: Operand, size: int, prob: float, stream: int) -> None: ...

class Crop(Step):
    def __init__(self, x: Operand, y: Operand, mirror: bool, stream: int) -> None: ...
