"""The `timlcy` command. Each command imports what it needs only when it runs."""

from __future__ import annotations

import argparse
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NoReturn

import timlcy
from timlcy._cli import fleet, overwriting, streams
from timlcy._cli.commands import (
    bench,
    convert,
    demo,
    evaluate,
    finetune,
    info,
    inspect,
    predict,
    quantize,
    serve,
    teach,
    train,
    watch,
)
from timlcy._support.progress import say
from timlcy._support.text import printable, without_secrets

_COMMANDS = (
    demo,
    train,
    finetune,
    teach,
    evaluate,
    predict,
    watch,
    serve,
    inspect,
    bench,
    quantize,
    convert,
    info,
)
_SAVE_A_MODEL = (serve, demo, train, finetune, teach, quantize, convert)
_EXAMPLES = """\
From a folder of photos to answers:
  timlcy finetune hf-hub:timm/mobilenetv3_large_100.ra_in1k --data photos --out mine.timlcy
  timlcy evaluate mine.timlcy --data more_photos
  timlcy predict mine.timlcy new.jpg

`timlcy COMMAND --help` gives a command's options and examples."""


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which ends a command as Ctrl-C does."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    parser = _parser()
    options = _options(parser, arguments)
    if options.command is None:
        parser.print_help()
        return 0
    try:
        with streams.speaking(), _stoppable(), fleet.taking_part(options):
            overwriting.check_options(options)
            status = options.run(options)
            sys.stdout.flush()
        return status or 0
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (timlcy.Error, OSError) as error:
        say(f"timlcy: {error}")
    except MemoryError:
        say("timlcy: out of memory. Give a --memory-limit, or a smaller --batch-size.")
    except KeyboardInterrupt as stop:
        kept = getattr(options, "checkpoint", None)
        advice = (
            f" Run the same command to resume from {kept}." if kept and os.path.exists(kept) else ""
        )
        say(f"timlcy: stopped.{advice}")
        return 128 + (signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT)
    return 1


def _options(
    parser: argparse.ArgumentParser, arguments: Sequence[str] | None
) -> argparse.Namespace:
    options, rest = parser.parse_known_args(arguments)
    # argparse ends a list at the first option, and cannot mix the two below a subcommand.
    are_names = not any(word.startswith("-") and word != "-" for word in rest)
    if hasattr(options, "images") and are_names:
        options.images += rest
    elif getattr(options, "source", "") is None and are_names and len(rest) == 1:
        options.source = rest[0]
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return options


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # It may repeat a name that the shell filled in, or a camera's address.
        super().error(printable(without_secrets(message)))


def _parser() -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    parser = _Parser("timlcy", description=timlcy.__doc__, epilog=_EXAMPLES, formatter_class=layout)
    parser.add_argument("--version", action="version", version=f"timlcy {timlcy.__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    for module in _COMMANDS:
        command = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=module.SUMMARY[0].lower() + module.SUMMARY[1:-1],
            description=module.SUMMARY,
            usage=f"%(prog)s {module.USAGE}",
            prog=f"timlcy {module.__name__.rpartition('.')[2]}",
            epilog=f"examples:\n{module.EXAMPLES}",
            formatter_class=layout,
            allow_abbrev=False,  # An abbreviation would stop working when an option is added.
        )
        module.add_options(command)
        if module in _SAVE_A_MODEL:
            overwriting.add_option(command)
        command.set_defaults(run=module.run)
    return parser


@contextmanager
def _stoppable() -> Iterator[None]:
    def stop(number: int, frame: object) -> None:
        raise _Terminated if number == signal.SIGTERM else KeyboardInterrupt

    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                undo.callback(signal.signal, number, signal.signal(number, stop))
        yield
