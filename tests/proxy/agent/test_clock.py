import time

import pytest

from retape.proxy.agent import clock

HEADER = {"recorded_at": "2024-12-20T03:00:00Z"}


@pytest.fixture(autouse=True)
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Europe/Berlin")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("fields", "zone"),
    [
        ({"time_zone": "Asia/Tokyo"}, "Asia/Tokyo"),
        ({"time_zone": "EST5EDT,M3.2.0,M11.1.0"}, "EST5EDT,M3.2.0,M11.1.0"),
        ({"time_zone": "Europe/Berlin"}, None),
        ({"time_zone": "Mars/Olympus", "utc_offset_minutes": -480}, "Etc/GMT+8"),
        ({"utc_offset_minutes": 330}, "Asia/Kolkata"),
        ({"utc_offset_minutes": -210}, "<-0330>+3:30"),
        ({"utc_offset_minutes": 60}, None),
        ({}, "UTC"),
        ({"utc_offset_minutes": 10**9}, None),
        ({"utc_offset_minutes": "60"}, None),
    ],
)
def test_the_zone_is_the_recorded_one_or_else_its_offset(fields, zone):
    assert clock.variables(HEADER | fields).get("TZ") == zone


@pytest.mark.parametrize("name", ["/etc/localtime", ":UTC", "../UTC", "UTC\n", "Asia", "a\0", 7])
def test_a_cassette_cannot_put_a_path_or_other_text_in_tz(name):
    assert clock.variables(HEADER | {"time_zone": name})["TZ"] == "UTC"


@pytest.mark.parametrize("start", [None, "soon", "0001-01-01T00:00:00Z", "9999-12-31T00:00:00Z"])
def test_a_cassette_with_no_usable_start_leaves_the_clock_real(start):
    assert clock.variables({"recorded_at": start}) == {"RETAPE_SHIM_CLOCK": None}


@pytest.mark.parametrize("value", ["Asia/Tokyo", ":Asia/Tokyo", "/usr/share/zoneinfo/Asia/Tokyo"])
def test_a_zone_is_recorded_by_its_name(value):
    assert clock.zone({"TZ": value}) == "Asia/Tokyo"
