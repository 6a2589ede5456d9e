import pytest

from fedsched.core.errors import Forbidden, Unavailable
from fedsched.core.protocol.answers import Answers, Summary
from fedsched.core.protocol.encoding import Code, Reply, done

YES, STALE = done(), done(effective=False)
NO = Reply(retcode=Code.FORBIDDEN, retmsg="Not for you.")
DOWN = Reply(retcode=Code.UNREACHABLE, retmsg="It is unreachable.", data="Check the link.")
BUG = Reply(retcode=Code.ERROR, retmsg="its server raised KeyError.")


def answers(*replies):
    return Answers({party: [reply] for party, reply in zip("abc", replies, strict=False)})


@pytest.mark.parametrize(
    ("replies", "summary", "raised"),
    [
        ((YES, STALE), Summary.SUCCESS, None),
        ((YES, NO), Summary.PARTIAL, Forbidden),
        ((YES, DOWN), Summary.PARTIAL, Unavailable),
        ((NO, DOWN), Summary.FAILED, Forbidden),
        ((YES, NO, BUG), Summary.ERROR, Unavailable),
    ],
)
def test_only_success_satisfies_a_caller_that_needs_every_answer(replies, summary, raised):
    assert answers(*replies).summary is summary
    if raised is None:
        assert answers(*replies).require(Forbidden) is None
    else:
        with pytest.raises(raised):
            answers(*replies).require(Forbidden)


def test_a_party_that_gives_no_findings_is_named_in_a_fault():
    found = answers(YES, DOWN, BUG).findings()
    assert found["a"].faults == []
    assert [
        (fault.party_id, fault.message, fault.hint) for party in "bc" for fault in found[party].faults
    ] == [
        ("b", "It is unreachable.", "Check the link."),
        (
            "c",
            "Party c could not answer: its server raised KeyError.",
            "Party c can find more in its server's log.",
        ),
    ]
    assert list(answers(YES, DOWN, BUG).reachable().findings()) == ["a", "c"]
