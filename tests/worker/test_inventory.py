import pytest


@pytest.mark.heavy
def test_broken_files_harm_no_other(own_rig):
    rig = own_rig(limit_s=3)
    rig.install("good.py", "@component('good')\ndef good(ctx): pass")
    rig.install("syntax.py", "def (")
    rig.install("raises.py", "import absent")
    rig.install("exits.py", "os._exit(4)")
    rig.install("hangs.py", f"open({str(rig.root / 'tries')!r}, 'a').write('x'); time.sleep(600)")
    rig.install("typed.py", "@component('typed')\ndef typed(ctx, n: 'Absent'): pass")
    rig.install("clash.py", "@component('noop')\ndef noop(ctx): 1 / 0")
    rig.install("twin.py", "@component('good')\ndef good(ctx): 1 / 0")
    rig.install("random.py", "import random\n@component('dice')\ndef dice(ctx): random.random()")
    broken = rig.engine.catalog().broken
    expected = {
        "syntax.py": "SyntaxError",
        "raises.py": "ModuleNotFoundError at raises.py, line 2",
        "exits.py": "status 4",
        "hangs.py": "more than 3 s",
        "typed.py": "Absent",
        "clash.py": "taken by a built-in",
        "twin.py": "taken by good.py",
    }
    assert broken.keys() == expected.keys()
    assert all(text in broken[file] for file, text in expected.items()), broken
    assert [rig.run(name).error for name in ("good", "noop", "dice")] == [None] * 3

    rig.install("raises.py", "")
    rig.install("slow.py", "@component('slow', check=lambda _: time.sleep(600))\ndef slow(ctx): pass")
    assert rig.engine.catalog().broken.keys() == expected.keys() - {"raises.py"}
    assert (rig.root / "tries").read_text() == "x"
    [slow], good = rig.engine.check([("slow", "guest", {}), ("good", "guest", {})])
    assert "more than 3 s" in slow.message
    assert good == []


def test_an_edit_to_a_sibling_takes_effect_and_changes_the_digest(rig):
    rig.install("shared.py", "@component('base')\ndef base(ctx): pass")
    rig.install(
        "uses.py",
        "import _n\nfrom shared import base\n@component('uses')\ndef uses(ctx): ctx.summary({'n': _n.N})",
    )
    digests = set()
    for n in (1, 2):
        rig.install("_n.py", f"N = {n}")
        assert rig.run("uses").summary == {"n": n}
        digests.add(rig.engine.catalog().components["uses"].digest)
    assert len(digests) == 2
    assert rig.engine.catalog().broken == {}
    (rig.root / "components/uses.py").unlink()
    assert rig.run("uses").error == "Component 'uses' is not installed."


def test_a_repeated_check_imports_nothing(rig):
    imports = rig.root / "imports"
    rig.install(
        "counted.py",
        f"open({str(imports)!r}, 'a').write('x')\n@component('counted')\ndef counted(ctx, n: int = 0): pass",
    )
    uses = [("counted", {"n": 1}), ("counted", {"n": "x"}), ("countd", {}), ("noop", {})]
    uses = [(name, "guest", given) for name, given in uses]
    good, [bad], [unknown], built_in = first = rig.engine.check(uses)
    assert (good, bad.path, unknown.hint, built_in) == ([], ("n",), "Did you mean 'counted'?", [])
    before = imports.read_text()
    assert rig.engine.check(uses) == first
    assert imports.read_text() == before


def test_a_package_offers_components_through_entry_points(own_rig, tmp_path, monkeypatch):
    (metadata := tmp_path / "site/acme-1.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[fedsched.components]\na = acme:steps\nb = acme_gone\n")
    (tmp_path / "site/acme.py").write_text(
        "import fedsched\n@fedsched.component('acme')\ndef steps(ctx): ctx.summary({'ran': True})"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    rig = own_rig()
    assert rig.run("acme").summary == {"ran": True}
    assert list(rig.engine.catalog().broken) == ["entry point b = acme_gone"]


def test_a_digest_covers_what_is_imported_inside_functions_and_nothing_else(rig):
    folder = rig.root / "components"
    (folder / "layers").mkdir(exist_ok=True)
    rig.install("late.py", "@component('late')\ndef late(ctx):\n    import _net")
    rig.install("_net.py", "def build():\n    from layers import dense")
    rig.install("layers/dense.py", "from .sizes import N")
    rig.install("layers/sizes.py", "N = 1")

    def digest_after(file, source):
        rig.install(file, source)
        return rig.engine.catalog().components["late"].digest

    first = digest_after("_unrelated.py", "")
    assert digest_after("_unrelated.py", "N = 2") == first
    assert digest_after("layers/sizes.py", "N = 2") != first
