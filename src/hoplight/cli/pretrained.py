"""A run that starts from --ckpt_path takes the shape of its model from there, unless the options say otherwise."""

from typing import Any

from hoplight.cli.presets import STACK, Options, is_yaml
from hoplight.data.molecules import has_ogb_codes
from hoplight.names import resolve
from hoplight.training.checkpoint import read_checkpoint

INPUTS = ("data.descriptors", "data.pre_transform", "data.node_inputs")


def inherited(options: Options) -> dict[str, Any]:
    """The checkpoint's options that count for this run. How it was trained, dropout included, is not among them."""
    checkpoint = read_checkpoint(str(options.value("ckpt_path")))
    trained = checkpoint["hyper_parameters"]
    if "model_args" not in trained or is_yaml(options.names["model"]):
        return reading_of_smiles(checkpoint, options.value("data.class_path"))
    model = {f"model.{name}": value for name, value in (trained["model_args"] or {}).items()}
    model["model.class_path"] = trained["model"]
    names = [key for key in ("model.class_path", "model.layer") if key in model]
    if all(_same_class(model[key], options.value(key) or STACK) for key in names):
        model = {key: value for key, value in model.items() if key not in names and "dropout" not in key}
    elif options.names_a_model:
        model = {}
    stored = checkpoint.get("data_options", {})
    inputs = {key: stored[key] for key in INPUTS if key in stored and model}
    return model | inputs | reading_of_smiles(checkpoint, options.value("data.class_path"))


def reading_of_smiles(checkpoint: dict[str, Any], reader: Any) -> dict[str, Any]:
    """A model that was trained on OGB's molecules needs their features from SMILES too."""
    spec, stored = checkpoint["hyper_parameters"]["spec"], checkpoint.get("data_options", {})
    from_ogb = stored.get("data.class_path", "").endswith("OGBDataModule") or stored.get("data.ogb_features")
    has_codes = spec["edges"] and has_ogb_codes(spec["nodes"]["categories"], spec["edges"]["categories"])
    return {"data.ogb_features": True} if from_ogb and has_codes and str(reader).endswith("SmilesDataModule") else {}


def _same_class(one: str, other: str) -> bool:
    return resolve(one, "model") is resolve(other, "model")
