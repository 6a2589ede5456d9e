"""Lists FATE's modules, with the parameters and defaults of FATE 1.11. To support one more, describe it here."""

from collections.abc import Mapping
from types import MappingProxyType

from fedsched.fate.modules import (
    binning,
    boosting,
    encoding,
    evaluation,
    features,
    intersection,
    linear,
    selection,
    tables,
)
from fedsched.fate.rules import Module

_FAMILIES = (
    tables,
    features,
    encoding,
    intersection,
    binning,
    selection,
    linear,
    boosting,
    evaluation,
)

SUPPORTED: Mapping[str, Module] = MappingProxyType(
    {module.name: module for family in _FAMILIES for module in family.MODULES}
)

# FATE's name for a module, to the component's.
MODULES: Mapping[str, str] = MappingProxyType({name: module.component for name, module in SUPPORTED.items()})

# The rest of FATE's own. Any other name is a user's component.
UNSUPPORTED = frozenset(
    {
        *("CacheLoader", "ColumnExpand", "DataIO", "FTL", "FederatedSample"),
        *("FeldmanVerifiableSum", "HeteroFastSecureBoost", "HeteroKmeans", "HeteroNN", "HeteroPearson"),
        *("HeteroPoisson", "HomoFeatureBinning", "HomoNN"),
        *("HomoSecureBoost", "LocalBaseline", "ModelLoader"),
        *("PSI", "PositiveUnlabeled", "SampleWeight", "Scorecard"),
        "SecureInformationRetrieval",
    }
).difference(SUPPORTED)
