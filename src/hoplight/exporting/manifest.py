"""The JSON file beside an exported model: what someone who has nothing else must know to call it."""

from typing import Any

from torch import Tensor

from hoplight.data.columns import feature_names
from hoplight.exporting.model import Standalone

MEANINGS = {
    "x": "Features as in the source, not scaled. Any column NAME=VALUE is 1 where NAME has that value, and else 0.",
    "batch": "Each node's graph, counted from 0.",
    "descriptors": "The values of these functions of rdkit.Chem.Descriptors, not scaled.",
    "fingerprint": "RDKit's Morgan counts with radius 2, up to 255.",
}


def manifest(model: Standalone, example: dict[str, Tensor], rows: dict[str, str]) -> dict[str, Any]:
    """`rows` says what each input has a row for."""
    spec, inputs = model.spec, {}
    for name, value in example.items():
        shape = [2, "edges"] if name == "edge_index" else [rows[name], *value.shape[1:]]
        inputs[name] = {"shape": shape, "dtype": str(value.dtype).removeprefix("torch."), "meaning": MEANINGS.get(name)}
    encoders: Any = model.encoders
    for name, encoder in encoders.items():
        encoding = encoder.encoding
        inputs[name]["columns"] = list(encoding["categories"]) if encoder.takes_codes else feature_names(encoding)
    if spec["about"].get("degree_features"):
        inputs["x"] |= {"meaning": "Only its number of rows is used. The model counts the degrees.", "columns": None}
    directions = "From source to target" if spec.get("directed") else "In either direction, or in both"
    inputs["edge_index"]["meaning"] = f"{directions}. Repeated edges count once."
    is_regression = spec["kind"] == "values"
    return {
        "inputs": {name: {key: value for key, value in facts.items() if value} for name, facts in inputs.items()},
        "output": {
            "shape": [f"{spec['level']}s", len(spec["classes"])],
            "meaning": "Values in the targets' own units." if is_regression else "Probabilities.",
        },
        "targets" if is_regression else "classes": spec["classes"],
        "encoding_inside_the_model": {name: encoder.encoding for name, encoder in encoders.items()},
    }
