import fedsched
from fedsched.client.connection import _ERRORS


def test_every_error_that_a_reply_can_raise_is_exported():
    for kind in _ERRORS.values():
        assert kind.__name__ in fedsched.__all__
        assert getattr(fedsched, kind.__name__) is kind
