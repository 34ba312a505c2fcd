"""The errors that a user's file, data or argument can cause."""

from timlcy._support.text import printable_lines


class Error(Exception):
    """Base of every error that a file, data or an argument causes."""

    def __str__(self) -> str:
        """Escapes control characters, since messages hold names from other people's files."""
        plain = OSError if isinstance(self, OSError) else Exception  # KeyError would add quotes.
        return printable_lines(plain.__str__(self))


class ArgumentError(Error, ValueError):
    """An argument is out of range or of the wrong kind."""


class ShapeError(Error, ValueError):
    """Sizes that must agree do not."""


class UnknownNameError(Error, KeyError):
    """No layer or parameter has this name."""


class FormatError(Error, ValueError):
    """A model or checkpoint file is damaged, or is not what its name says."""


class UnsupportedError(Error, ValueError):
    """A valid model asks for something that timlcy cannot compute."""


class DataError(Error, ValueError):
    """Images or labels cannot be used."""


class FileError(Error, OSError):
    """The system could not read or write a file."""


class MemoryLimitError(Error, MemoryError):
    """A plan does not fit the limit, the machine or the address space."""


class DivergedError(Error, ArithmeticError):
    """The loss or a gradient is no longer a finite number."""


class PrecisionError(Error, OverflowError):
    """A weight or a result is too large for float16."""


class InstallError(Error, ImportError):
    """A package or compiled module that this job needs is missing."""


class StoppedError(Error):
    """A job ended early, because its `stop` flag was set."""
