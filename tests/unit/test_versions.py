from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from discoverd.errors import Invalid
from discoverd.util import durations, versions


@pytest.mark.parametrize(
    ("wanted", "inside", "outside"),
    [
        (">2.9.0", "2.10.0", "2.9.0"),
        ("<2.6.0", "2.6.0-dev", "2.6.0"),
        (">=2.6.0", "3.0.0-beta", "2.6.0-dev"),
        (">=2.6.0-dev", "v2.6", "2.5.99"),
        ("=1.0.0+a", "1.0.0+b", "1.0.1"),
        ("!=1.0.0", "1.0.1", "V1.0.0"),
        (">= v2.5, <= 2.7", "2.7.0", "2.7.1"),
        (">=2.5.0 <2.7.0 || >=3.0.0", "3.1.0", "2.8.0"),
        ("2.6.x", "2.6.0-dev", "2.7.0-dev"),
        ("2.X", "2.99.0", "3.0.0"),
        (">2.6.*", "2.7.0", "2.6.9"),
    ],
)
def test_ranges(wanted, inside, outside):
    test = versions.parse_range(wanted)
    assert test(versions.require(inside))
    assert not test(versions.require(outside))


@pytest.mark.parametrize(
    "bad",
    [
        "",
        ">=",
        "||",
        "1.0.0 ||",
        "^1.2",
        "=>1.0",
        "1.0 - 2.0",
        "1 | 2",
        "1.0, 2.0",
        "1.x.3",
        ">1 " * 99,
    ],
)
def test_bad_ranges(bad):
    with pytest.raises(Invalid, match="range"):
        versions.parse_range(bad)


@settings(max_examples=500)
@given(st.text() | st.text("0123.xv<>=!|, -+a*\n"))
def test_any_text_is_a_range_or_a_clear_error(text):
    with suppress(Invalid):
        assert versions.parse_range(text)(versions.require("1.2.3")) in (True, False)


def test_durations():
    texts = "30s", " 2.5 ", "1m30s", "500MS", "1 h"
    assert [durations.seconds(text) for text in texts] == [30, 2.5, 90, 0.5, 3600]
    for bad in ("", "-1s", "nan", "inf", "1x", "s"):
        with pytest.raises(Invalid):
            durations.seconds(bad)
