"""A wrong option in one line that says where it came from. jsonargparse prints its usage and every type it tried."""

import re

from hoplight.cli.presets import Options
from hoplight.messages import UserError, nearest


def refuse_unknown(options: Options, known: set[str]) -> None:
    for key, (_, source) in options.origin.items():
        nested = key.startswith(("optimizer.", "lr_scheduler.")) or ".".join(key.split(".")[:2]) in known
        if not (key in known or nested or key in ("help_all", "print_config")):
            hint = nearest(f"--{key}", (f"--{name}" for name in [*known, "experiment"]))
            hint = next((f" Did you mean --{name}?" for name in sorted(known) if name.endswith(f".{key}")), hint)
            raise UserError(f"Unknown option --{key} in {source}.{hint} --help_all lists every option.")


def explained(options: Options, message: str) -> UserError:
    keys = [key for key in options.origin if re.search(rf"[\"'-]{re.escape(key.rstrip('+'))}[\"':]", message)]
    reasons = [
        line.strip(" -")
        for line in message.splitlines()
        if re.search(r"Expected|accepted|mport|[Uu]nable|required", line)
    ]
    reason = " or ".join(dict.fromkeys(r.split(". Got")[0] for r in reasons if "NoneType" not in r)) or message
    reason = re.sub(r"<class '(.*?)'>|typing\.", r"\1", reason).rstrip(".")
    if not keys:
        return UserError(f"{reason}. --help_all lists every option.")
    key = max(keys, key=len)
    return UserError(f"--{key} cannot be {options.value(key)!r} (in {options.origin[key].source}): {reason}.")
