"""An export's named inputs for the covariates. Imports no TensorFlow, since the ONNX runtime asks by them too."""

from __future__ import annotations

import re
import unicodedata
from typing import Any

import numpy as np

from tfp_uq.errors import listing
from tfp_uq.inputs.input import Input
from tfp_uq.inputs.joined.covariate import NOT_KNOWN

_ML = "ai.onnx.ml"
# Of other inputs, and of outputs, which share one space of names with them in ONNX.
_TAKEN = r"group|pixels|values|image_bytes|features|voxels|(raw|has|refer|prediction|unfamiliar).*|.*_by_label"
_TAKEN += r"|probabilities|aleatoric|epistemic|class_names|in_doubt|ruled_out|low|high|\d.*|"


def input_names(rule: Input) -> list[str]:
    """Each heading in lower case, with only letters, digits and underscores."""
    names: list[str] = []
    for number, covariate in enumerate(rule.covariates, start=1):
        plain = unicodedata.normalize("NFKD", covariate.name).encode("ascii", "ignore").decode().lower()
        name = re.sub(r"[\W_]+", "_", plain).strip("_")
        names.append(f"column_{number}_{name}".rstrip("_") if name in names or re.fullmatch(_TAKEN, name) else name)
    return names


def named_inputs(rule: Input, own_name: str, batch: np.ndarray) -> dict[str, np.ndarray]:
    """The request that stands for a prepared batch."""
    return {own_name: rule.apart(batch), **dict(zip(input_names(rule), rule.cells(batch), strict=True))}


def take_text(model: Any, rule: Input) -> None:
    """Put names in place of the codes that an ONNX model takes. ONNX cannot fold text, so spellings are listed."""
    from onnx import TensorProto, helper

    for given, covariate in zip(model.graph.input[1:], rule.covariates, strict=True):
        if covariate.categories is None:
            continue
        spelled = (str, str.lower, str.upper, str.title, str.capitalize)
        names = list(dict.fromkeys(spell(name) for name in (*covariate.categories, *NOT_KNOWN) for spell in spelled))
        code = f"{given.name}/code"
        for node in model.graph.node:
            node.input[:] = [code if name == given.name else name for name in node.input]
        table = {"keys_strings": names, "values_floats": covariate.codes(names).tolist(), "default_float": np.inf}
        model.graph.node.insert(0, helper.make_node("LabelEncoder", [given.name], [code], domain=_ML, **table))
        given.type.tensor_type.elem_type = TensorProto.STRING
        if all(each.domain != _ML for each in model.opset_import):
            model.opset_import.append(helper.make_opsetid(_ML, 2))


def describe_columns(rule: Input) -> str:
    said = (
        f" `{name}` takes a float32 from {each.low:g} to {each.high:g} for each case, or NaN if it is missing."
        if each.categories is None
        else f" `{name}` takes a string for each case, which is empty if it is missing."
        for name, each in zip(input_names(rule), rule.covariates, strict=True)
    )
    return "".join(said) + " Any other number or category makes the case unfamiliar." * bool(rule.covariates)


def categories_of(rule: Input) -> dict[str, str]:
    return {
        f"Categories of {name}": listing(each.categories, len(each.categories))
        for name, each in zip(input_names(rule), rule.covariates, strict=True)
        if each.categories is not None
    }
