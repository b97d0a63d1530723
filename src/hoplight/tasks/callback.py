"""The base of our callbacks."""

from pytorch_lightning import Callback

FREQUENT = [
    name for name in vars(Callback) if name.startswith(("on_train_", "on_validation_", "on_before_", "on_after_"))
]


class LeanCallback(Callback):
    """Lightning skips hooks that are None. Calling the empty ones would take a tenth of a small epoch."""

    def __init_subclass__(cls) -> None:
        for name in FREQUENT:
            if getattr(cls, name) is getattr(Callback, name):
                setattr(cls, name, None)
