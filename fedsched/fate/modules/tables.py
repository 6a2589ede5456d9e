"""Translates FATE's modules that read and reshape one party's tables."""

from typing import Any

from fedsched.fate.rules import DATA_ROLES, Combined, Fixed, Given, Module, noted


def _table(given: Given) -> dict[str, Any]:
    if given["table.job_id"] is not None:
        output = "" if given["table.data_name"] is None else f".{given['table.data_name']}"
        return {"table": f"@{given['table.job_id']}/{given['table.component_name']}{output}"}
    keys = ("table.namespace", "table.name")
    written = [given.paths[key] for key in keys if key in given.paths]
    if not written:
        return {}
    parts = [
        given.conf.text(
            given.paths.get(key, (*written[0][:-1], key[6:])), given[key], f"the {key[6:]}, as text"
        )
        for key in keys
    ]
    return {} if None in parts else {"table": "/".join(map(str, parts))}


READER = Module(
    "Reader",
    "reader",
    DATA_ROLES,
    inputs=(),
    rules={
        "table.name": Combined(None, "table"),
        "table.namespace": Combined(None),
        "table.job_id": Combined(None),
        "table.component_name": Combined(None),
        "table.data_name": Combined(None),
    },
    combine=_table,
)


# What FATE takes for a missing value unless it is told otherwise.
_BLANKS = ("", "none", "null", "na", "None", "NULL", "NA")


def _transforming(given: Given) -> dict[str, Any]:
    native = _layout(given)
    dense = "input_format" not in native
    if given.flag("with_label"):
        kind = str(given["label_type"]).lower()
        if kind in ("int64", "long", "float64"):
            kind = "float" if kind == "float64" else "int"
        native |= {"label": given["label_name"] if dense else "label", "label_type": kind}
        if native["label"] is None:
            message = "with_label is true, but label_name is null."
            given.conf.fault(given.paths["label_name"], message, "Name the label's column.")
    if given.flag("missing_fill"):
        native |= _filling(
            given["missing_fill_method"], given["default_value"], "missing_fill", "default_value"
        )
    else:
        given.unused("it is for missing_fill", "missing_fill_method", "default_value")
    if not dense:
        given.unused("it is for dense input", "label_name", "missing_impute", "outlier_replace")
    elif given["missing_impute"]:
        native["missing_values"] = given["missing_impute"]
    if dense and given.flag("outlier_replace"):
        listed = given["outlier_impute"] or [""]
        # An upload has already made these words missing values.
        blank = isinstance(listed, list) and "" not in listed and any(value in _BLANKS for value in listed)
        native["outlier_values"] = [*listed, ""] if blank else listed
        native |= _filling(
            given["outlier_replace_method"], given["outlier_replace_value"], "outlier_fill", "outlier_default"
        )
    else:
        keys = ("outlier_replace_method", "outlier_impute", "outlier_replace_value")
        given.unused("it is for outlier_replace", *keys)
    return native


def _layout(given: Given) -> dict[str, Any]:
    written = given["input_format"]
    match str(written).lower():
        case "tag":
            kind = "tag_value" if given.flag("tag_with_value") else "tag"
            value_separator = given["tag_value_delimitor"]
            return {"input_format": kind, "separator": given["delimitor"], "value_separator": value_separator}
        case "sparse" | "svmlight":
            given.unused("it is for tag input", "tag_with_value", "tag_value_delimitor")
            return {"input_format": "sparse", "separator": given["delimitor"]}
        case "dense":
            given.unused("it is for tag input", "tag_with_value", "tag_value_delimitor")
            given.unused("a dense table is split into columns when it is uploaded", "delimitor")
        case _:
            given.conf.expected(given.paths["input_format"], written, "'dense', 'sparse' or 'tag'")
    return {}


def _filling(method: Any, value: Any, method_name: str, value_name: str) -> dict[str, Any]:
    method = method.lower() if isinstance(method, str) else method
    if method in (None, "", "designated"):
        return {method_name: "designated", value_name: value or 0}
    return {method_name: method}


DATA_TRANSFORM = Module(
    "DataTransform",
    "data_transform",
    DATA_ROLES,
    inputs=("data", "model"),
    rules={
        "with_label": Combined(False),
        "label_name": Combined("y", "label"),
        "label_type": Combined("int", "label_type"),
        "missing_fill": Combined(False),
        "missing_fill_method": Combined(None, "missing_fill"),
        "default_value": Combined(0, "default_value"),
        "missing_impute": Combined(None, "missing_values"),
        "outlier_replace": Combined(False),
        "outlier_replace_method": Combined(None, "outlier_fill"),
        "outlier_impute": Combined(None, "outlier_values"),
        "outlier_replace_value": Combined(0, "outlier_default"),
        "input_format": Combined("dense", "input_format"),
        "delimitor": Combined(",", "separator"),
        "tag_with_value": Combined(False),
        "tag_value_delimitor": Combined(":", "value_separator"),
        # FATE reads only whole numbers under the integer types, and those are the same as floats.
        "data_type": Fixed("float64", ("float", "int", "int64", "long")),
        "exclusive_data_type": Fixed(None),
        "with_match_id": Fixed(False),
        **noted("", "it only chooses how FATE stores rows", output_format="dense"),
        **noted("", "it is for with_match_id", match_id_name="", match_id_index=0),
    },
    combine=_transforming,
)


MODULES = (
    READER,
    DATA_TRANSFORM,
)
