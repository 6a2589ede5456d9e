"""`ctx.terms`, as a component's author uses it."""

import numpy as np
import pytest

from fedsched import Reveal, StepError, Terms, component, testing

PARTIES = {"guest": ["a"], "host": ["b"], "arbiter": ["c"]}


def at_host(act, terms=Terms(), **options):  # noqa: B008
    results = []

    @component("probe", reveals={"guest": "aggregates"})
    def probe(ctx):
        if ctx.role == "host":
            results.append(act(ctx.terms))

    testing.run(probe, PARTIES, terms={"host": terms}, **options)
    return results[0]


@pytest.mark.parametrize(
    ("act", "rule", "option"),
    [
        (lambda terms: terms.require("rows", "each score"), "would learn each score", "--allow rows"),
        (lambda terms: terms.require_rows(99, "The set"), "The set has fewer than 100 rows", "--min-rows N"),
        (lambda terms: terms.require_cells([50, 9], "A class"), "fewer than 10 rows", "--min-rows N"),
        (lambda terms: terms.require_classes(11), "more than 10 classes", "--min-rows 0"),
        (lambda terms: terms.noise(3, sums=21, rows=200), "is too small for them", "--allow exact"),
    ],
)
def test_a_refusal_names_the_rule_the_party_and_the_option(act, rule, option):
    with pytest.raises(StepError) as refused:
        at_host(act)
    assert rule in str(refused.value)
    assert f"Party b can agree with `{option}`" in str(refused.value)
    at_host(act, Terms(rows=True, exact=True, min_rows=0))


def test_what_is_at_the_floors_passes():
    def act(terms):
        (
            terms.require_rows(100, "The set"),
            terms.require_cells([10, 90], "A class"),
            terms.require_classes(10),
        )
        return terms.partners, terms.toward("guest").partners, terms.toward("host").min_rows

    assert at_host(act) == (["a", "c"], ["a"], 0)


def test_the_same_inputs_get_the_same_noise_and_cost_once():
    def noise(*inputs):
        return at_host(
            lambda terms: terms.toward("guest").noise(4000, *inputs, sums=8, rows=200), spent=spent
        )

    spent, column = {}, np.arange(200.0)
    first = noise(column, b"theirs")
    assert first.std() == pytest.approx(4, rel=0.05)
    assert (noise(column.copy(), b"theirs") == first).all()
    assert abs(np.corrcoef(noise(column, b"others"), first)[0, 1]) < 0.1
    assert {pair: sum(charges.values()) for pair, charges in spent.items()} == {("b", "a"): 0.8}
    with pytest.raises(StepError, match="is spent"):
        noise(column + 1, b"theirs")
    assert (noise(column, b"theirs") == first).all()


def test_a_declaration_is_checked_where_it_is_written():
    with pytest.raises(ValueError, match="cannot reveal 'scores'"):
        component("x", reveals={"guest": "scores"})
    with pytest.raises(ValueError, match="'gest', which is not among its roles"):
        component("x", roles=["guest"], reveals={"gest": Reveal("rows")})
