"""Version ranges and labels, as a config or a query gives them."""

from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from discoverd.config.filters import Filter, parse_label
from discoverd.errors import Invalid
from discoverd.model import Kind


def skip(found, **settings):
    return Filter.of(**settings).checker()(SimpleNamespace(version=found, labels={}))


def assert_range(wanted, inside, outside):
    versions = f"{inside} {outside}".split()
    assert [found for found in versions if not skip(found, version=wanted)] == inside.split()


@pytest.mark.parametrize(
    ("wanted", "inside", "outside"),
    [
        (">2.9.0", "2.10.0", "2.9.0"),
        ("<2.6.0", "2.6.0-dev", "2.6.0"),
        (">=2.6.0", "3.0.0-beta", "2.6.0-dev"),
        (">=2.6.0-dev", "2.6.0-dev v2.6 2.7.0-dev", "2.5.99 2.6.0-alpha"),
        ("=1.0.0+a", "1.0.0+b", "1.0.1"),
        ("==1.0.0", "1.0.0", "1.0.1"),
        ("!=1.0.0", "0.9.0 1.0.1", "V1.0.0"),
        (">= v2.5.0, <= 2.7.0", "2.7.0", "2.7.1"),
        (">=2.5.0 <2.7.0 || >=3.0.0", "2.5.0 3.1.0", "2.8.0"),
    ],
)
def test_full_bounds_compare_by_precedence(wanted, inside, outside):
    assert_range(wanted, inside, outside)


@pytest.mark.parametrize(
    ("wanted", "inside", "outside"),
    [
        ("2.6", "2.6.0-dev 2.6.3", "2.5.9 2.7.0-dev"),
        ("<=2.6", "2.6.3", "2.7.0-dev"),
        (">2.6", "2.7.0-dev", "2.6.3"),
        ("!=2.6", "2.5.9 2.7.0", "2.6.0-dev 2.6.3"),
        (">=2.6", "2.6.0-dev", "2.5.9"),
        ("<2", "1.99.0", "2.0.0-rc1"),
        ("2.6.x", "2.6.0-dev", "2.7.0-dev"),
        ("2.X", "2.99.0", "3.0.0"),
        (">2.6.*", "2.7.0", "2.6.9"),
        ("2.6.x-0", "2.6.0-dev 2.6.3", "2.7.0"),
        (">=2.6-dev", "2.6.0-dev", "2.6.0-alpha"),
    ],
)
def test_a_short_bound_is_its_whole_series(wanted, inside, outside):
    assert_range(wanted, inside, outside)


@pytest.mark.parametrize(
    ("wanted", "inside", "outside"),
    [
        ("^1.2.3", "1.2.3 1.9.0-rc1", "1.2.3-rc1 2.0.0-rc1 2.0.0"),
        ("^0.6.2", "0.6.9", "0.6.1 0.7.0"),
        ("^0.0.6", "0.0.6", "0.0.7"),
        ("^0.0.x", "0.0.9", "0.1.0"),
        ("^0", "0.9.0", "1.0.0"),
        ("~1.2", "1.2.0-dev 1.2.9", "1.1.9 1.3.0-dev"),
        ("~> 5.6.7", "5.6.8", "5.6.6 5.7.0"),
        ("~5", "5.9.0", "6.0.0"),
        ("1.0.0 - 2.0.0", "1.0.0 2.0.0", "1.0.0-rc1 2.0.1"),
        ("5.1 - 5.3, !=5.2", "5.1.0 5.3.9", "5.2.4 5.4.0"),
        ("*", "0.0.0-0 77.0.0", "latest"),
    ],
)
def test_carets_tildes_hyphens_and_stars(wanted, inside, outside):
    assert_range(wanted, inside, outside)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("", "missing"),
        ("1.0.0 ||", "missing"),
        (">=", "not a version"),
        ("=>1.0", "not an operator"),
        ("1 | 2", "not a version"),
        ("1.x.3", "not a version"),
        (">=2024-01-05", "not a semantic version"),
        pytest.param("1." + "9" * 251, "not a version", id="enormous"),
        ("1.0 -", "hyphen"),
        (">=1.0 - 2.0", "hyphen"),
        ("1.0-2.0", "hyphen"),
        ("1.0.0-2.0.0", "hyphen"),
        ("<=2.6-dev", "all three numbers"),
        ("^*", "alone"),
        ("5 - x", "alone"),
        ("~0.0.0", "npm and Helm"),
        ("1.0, 2.0", "no version"),
        (">2.6 <2.7", "no version"),
        ("3 - 2", "no version"),
        ("^5 !=5", "no version"),
        ("<0", "no version"),
        ("^1 || >3 <2", "no version"),
        (">1 " * 99, "at most"),
    ],
)
def test_a_bad_range_names_its_fault(bad, cause):
    with pytest.raises(Invalid, match=f"range.*{cause}"):
        Filter.of(version=bad)


def test_a_range_wholly_below_the_minimum_is_refused():
    with pytest.raises(Invalid, match="below the minimum"):
        Filter.of(min_version="3", version="^2")
    assert not skip("2.9.0", min_version="2.9", version="^2")


def test_a_short_minimum_is_one_version():
    assert not skip("2.6", min_version="2.6.0")
    assert skip("2.6.0-dev", min_version="2.6")


def test_a_build_after_a_tag_passes_that_minimum():
    assert not skip("v1.2.0-5-gabc1234", min_version="1.2.0")
    assert_range("~1.2.0 <1.2.1-0", "v1.2.0-5-gabc1234", "v1.1.0-5-gabc1234")
    assert_range("1.2.0", "v1.2.0-0-gabc1234", "v1.2.0-5-gabc1234")


@pytest.mark.parametrize("settings", [{"min_version": "2.5.4"}, {"version": "^2.5.4"}])
def test_the_reason_says_when_a_suffix_is_the_cause(settings):
    assert "'-gpu' makes it a pre-release" in skip("2.5.4-gpu", **settings).reason
    assert "pre-release" not in skip("2.5.3-gpu", **settings).reason


@pytest.mark.parametrize("date", ["2024-01-05", "2024.10.15", "2024.1.5", "v2024.10", "2024"])
def test_a_date_does_not_pass_a_minimum(date):
    assert skip(date, min_version="99.0.0").kind is Kind.REJECTED


def test_a_filter_that_names_a_year_reads_calendar_versions():
    assert not skip("2024.1.5", min_version="2024.1")
    assert_range("^3 || >=2024", "3.1.0 2024.1.5", "2023.12.1 2024-01-05")


@pytest.mark.parametrize("text", ["zone!=a", "zone != a", "zone==a", "cores>=8", "cores<=8"])
def test_a_label_has_no_other_operator(text):
    with pytest.raises(Invalid, match=r"'[!=<>]=' is not supported"):
        parse_label(text)


def test_a_label_value_may_hold_operators():
    assert parse_label("rule=a!=b==") == ("rule", "a!=b==")


def test_a_label_cannot_have_two_values():
    with pytest.raises(Invalid, match="'zone' cannot be both 'a' and 'b'"):
        Filter.of(labels=[("zone", "b"), ("tier", "a"), ("zone", "a")])


@settings(max_examples=500)
@given(st.text() | st.text("0123.xv<>=!|, -+a*^~\n"))
def test_any_text_is_a_range_or_a_clear_error(text):
    with suppress(Invalid):
        skip("1.2.3", version=text)


BOUNDS = st.tuples(
    st.sampled_from(["", "!=", "<", "<=", ">", ">=", "^", "~"]),
    st.sampled_from(["1", "2", "1.1", "1.2", "1.1.1", "1.2.0"]),
).map("".join)
PROBES = "0.1.0 1.0.0 1.1.0 1.1.1 1.1.2 1.2.0-a 1.2.0 1.2.1 1.3.0 2.0.0 3.0.0"


@given(st.lists(BOUNDS, min_size=2, max_size=4))
def test_bounds_together_admit_what_each_admits_or_are_refused(bounds):
    inside = [v for v in PROBES.split() if not any(skip(v, version=bound) for bound in bounds)]
    if inside:
        assert [v for v in PROBES.split() if not skip(v, version=" ".join(bounds))] == inside
    else:
        with pytest.raises(Invalid, match="no version"):
            Filter.of(version=" ".join(bounds))


def test_a_filter_has_few_labels():
    with pytest.raises(Invalid, match="64 labels at most"):
        Filter.of(labels=[(str(n), "") for n in range(65)])
