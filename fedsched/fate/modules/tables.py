"""The modules that read and reshape one party's tables."""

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


def _label_and_filling(given: Given) -> dict[str, Any]:
    native: dict[str, Any] = {}
    if given.flag("with_label"):
        kind = given["label_type"]
        if kind in ("int64", "long", "float64"):
            kind = "float" if kind == "float64" else "int"
        native |= {"label": given["label_name"], "label_type": kind}
        if given["label_name"] is None:
            message = "with_label is true, but label_name is null."
            given.conf.fault(given.paths["label_name"], message, "Name the label's column.")
    if given.flag("missing_fill"):
        method = given["missing_fill_method"] or "designated"
        native["missing_fill"] = method.lower() if isinstance(method, str) else method
        if native["missing_fill"] == "designated":
            native["default_value"] = given["default_value"] or 0
    return native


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
        "missing_impute": Fixed(None),
        "input_format": Fixed("dense"),
        "data_type": Fixed("float64", ("float",)),
        "exclusive_data_type": Fixed(None),
        "outlier_replace": Fixed(False),
        "with_match_id": Fixed(False),
        **noted("", "a table is split into columns when it is uploaded", delimitor=","),
        **noted("", "it only chooses how FATE stores rows", output_format="dense"),
        **noted("", "it is for tag input", tag_with_value=False, tag_value_delimitor=":"),
        **noted("", "it is for with_match_id", match_id_name="", match_id_index=0),
        **noted(
            "",
            "it is for outlier_replace",
            outlier_replace_method=None,
            outlier_impute=None,
            outlier_replace_value=0,
        ),
    },
    combine=_label_and_filling,
)


MODULES = (
    READER,
    DATA_TRANSFORM,
)
