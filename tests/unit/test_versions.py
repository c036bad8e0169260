from itertools import pairwise

import pytest

from discoverd.errors import Invalid
from discoverd.util import durations, versions


def test_git_describe_comes_between_its_tag_and_the_next():
    ordered = [
        "1.2.0-rc1",
        "1.2.0-rc1-3-gabc1234",
        "1.2.0-rc2",
        "1.2.0",
        "v1.2-5-gfff1234-dirty",
        "v1.2.0-10-g0001234",
        "1.2.1-0",
    ]
    for earlier, later in pairwise(map(versions.require, ordered)):
        assert earlier < later


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-05",
        "v2024-10-15",
        "2024.01.05",
        "2024/10/15",
        "2024_10_15",
        "2024-Oct-15",
        "24-10-15",
        "15-10-2024",
        "15-Oct-2024",
        "15.10.2024",
        "20241015.2",
        "2024-10-15-3-gabc1234",
        "1234567",
        "v1234567",
        "1234567-dirty",
        "abc1234",
    ],
)
def test_a_date_or_a_hash_is_not_a_version(text):
    assert versions.parse(text) is None


@pytest.mark.parametrize("text", ["1.2.2024", "24.10", "2-beta", "1.2.0-2024-01-05", "120.0.6099"])
def test_a_version_may_resemble_a_date(text):
    assert versions.parse(text)


def test_durations():
    texts = "30s", " 2.5 ", "1m30s", "500MS", "1 h"
    assert [durations.seconds(text) for text in texts] == [30, 2.5, 90, 0.5, 3600]
    for bad in ("", "-1s", "nan", "inf", "1x", "s"):
        with pytest.raises(Invalid):
            durations.seconds(bad)
