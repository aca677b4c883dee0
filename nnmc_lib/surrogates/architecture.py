"""A Keras model's layers as plain data, and back, with nothing in between that could run code.

Keras's own safe mode refuses a ``Lambda``, but lets a configuration name any function of its package, and layers that
open files. So each name is checked here first, when a file is saved and again when it is read.
"""

import json
import sys
from typing import Any

from nnmc_lib.backend import import_keras

PLAIN_DATA = {"__keras_tensor__", "__tuple__", "__slice__", "__ellipsis__", "__numpy__", "__tensor__"}
# Layers that hold code, another framework's pickles, or the name of a file to open.
UNSAFE_LAYERS = {"Lambda", "JaxLayer", "FlaxLayer", "TorchModuleWrapper", "TFSMLayer"}
UNSAFE_LAYERS |= {"StringLookup", "IntegerLookup", "TextVectorization", "FeatureSpace"}


class ForeignCode(ValueError):
    """An architecture names something that is neither a harmless part of Keras nor registered by the user."""


def describe(model: Any) -> Any:
    uncompiled = lambda entry: {key: part for key, part in entry.items() if key != "compile_config"}
    description = json.loads(json.dumps(import_keras().saving.serialize_keras_object(model)), object_hook=uncompiled)
    _require_harmless(description)
    return description


def build(description: Any) -> Any:
    _require_harmless(description)
    return import_keras().saving.deserialize_keras_object(description, safe_mode=True)


def _require_harmless(entry: Any) -> None:
    if isinstance(entry, dict) and "class_name" in entry and not _is_harmless(entry):
        name = entry["config"] if entry["class_name"] == "function" else entry["class_name"]
        raise ForeignCode(
            f"A surrogate's file holds no code, and this network needs {name!r:.80}. Use Keras's own layers and "
            "keras.ops, or first register your layer or function with keras.saving.register_keras_serializable."
        )
    for part in entry.values() if isinstance(entry, dict) else entry if isinstance(entry, list) else ():
        _require_harmless(part)


def _is_harmless(entry: dict[str, Any]) -> bool:
    keras, name, module = import_keras(), entry["class_name"], entry.get("module") or ""
    if name in PLAIN_DATA:
        return True
    if name == "function":
        is_activation = module == "keras.activations" and entry["config"] not in ("get", "serialize", "deserialize")
        return is_activation or entry["config"] in keras.saving.get_custom_objects()
    if module.partition(".")[0] != "keras":
        return entry.get("registered_name") in keras.saving.get_custom_objects()
    found = getattr(sys.modules.get(module), name, None)
    parts = keras.Operation, keras.Initializer, keras.Regularizer, keras.constraints.Constraint, keras.DTypePolicy
    named_alike = entry.get("registered_name") in (None, name)
    return isinstance(found, type) and issubclass(found, parts) and named_alike and found.__name__ not in UNSAFE_LAYERS
