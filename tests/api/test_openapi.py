import json
import re
from collections import defaultdict
from types import SimpleNamespace

import pytest

from fedsched.api.app import create_app
from fedsched.settings import Settings


@pytest.fixture(scope="module")
def app():
    settings = Settings(party_id="9999", url="http://127.0.0.1:9380")
    return create_app(SimpleNamespace(services=SimpleNamespace(store=SimpleNamespace(settings=settings))))


def test_every_schema_is_named_as_a_class_would_be(app):
    schemas = app.api_doc["components"]["schemas"]
    assert [name for name in schemas if not re.fullmatch(r"([A-Z][a-z]+)+", name)] == []
    assert [name for name, schema in schemas.items() if schema.get("title", name) != name] == []
    assert len({name.lower() for name in schemas}) == len(schemas)
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(app.api_doc))) == set(schemas)
    assert schemas["JobSummaryList"]["items"] == {"$ref": "#/components/schemas/JobSummary"}


def test_no_two_shapes_share_a_name(app):
    """The later one would silently take the other's place."""
    shapes = defaultdict(set)
    for blueprint in app.blueprints.values():
        for name, schema in getattr(blueprint, "components_schemas", {}).items():
            shapes[name].add(tuple(schema.properties or schema.enum or ()))
    assert "JobView" in shapes
    assert {name: found for name, found in shapes.items() if len(found) > 1} == {}
