"""The command line: the only code that knows flags. torch is imported only when a command runs, so help is instant."""

import os
import sys

from hoplight import __version__
from hoplight.cli import usage
from hoplight.cli.usage import COMMANDS, LIGHTNING
from hoplight.messages import UserError, nearest
from hoplight.process import fast_import, import_for_good, tune_allocator


def main(argv: list[str] | None = None) -> None:
    command, *args = (sys.argv[1:] if argv is None else argv) or ["--help"]
    try:
        if command in ("-h", "--help", "--version"):
            print(f"hoplight {__version__}" if command == "--version" else usage.OVERVIEW)
        elif command not in COMMANDS:
            hint = f" {LIGHTNING[command]}" if command in LIGHTNING else nearest(command, COMMANDS)
            raise UserError(f"There is no command {command}.{hint} See hoplight --help.")
        elif command == "train" and args and args[0] in LIGHTNING:
            raise UserError(f"Training takes options, and no subcommand such as {args[0]}. {LIGHTNING[args[0]]}")
        elif {"-h", "--help"} & set(args):
            print(usage.describe(command))
        else:
            fast_import("hoplight.lifetime").end_with_signals_and_parent()
            sys.path.append(os.getcwd())  # Then --model my.Net finds my.py.
            os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # Or forked workers could not use CUDA.
            os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # Or DDP warns when it finds no unused weight.
            tune_allocator()
            getattr(import_for_good("hoplight.cli.commands"), command)(args)
    except (UserError, OSError, MemoryError) as error:
        if os.environ.get("HOPLIGHT_DEBUG"):
            raise
        if os.environ.get("LOCAL_RANK", "0") == "0":
            print("error:", *(str(error) or "Out of memory.").split(), file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
