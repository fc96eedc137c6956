"""What TFLite Micro's MicroProfiler prints."""

from pathlib import Path

import pytest

from support.command import cli
from support.profiles import column, network_of, summary_of

EVENTS = [("CONV_2D", 7_200_000), ("ADD", 40_000), ("CONV_2D", 760_000)]


def csv(events):
    rows = (f"{number},{tag},{ticks}\n" for number, (tag, ticks) in enumerate(events))
    return '"Event","Tag","Ticks"\n' + "".join(rows)


def log(events, rate):
    return "".join(
        f"{tag} took {ticks} ticks ({ticks * 1000 // rate if rate else 0} ms).\n" for tag, ticks in events
    )


@pytest.mark.parametrize("text", [csv(EVENTS), log(EVENTS, None)], ids=["csv", "log"])
def test_without_a_rate_there_are_shares_and_no_times(text):
    summary = summary_of(text)
    (network,) = summary["networks"]
    assert column(network, "share") == [0.9, 0.005, 0.095]
    assert column(network, "mean_us") == column(network, "total_us") == [None] * 3
    assert not summary["findings"]
    table = cli("report", "profile.txt", "--by", "op").stdout
    assert "7,960,000" in table
    assert "µs" not in table


@pytest.mark.parametrize(
    "text", [csv(EVENTS) + "ticks_per_second: 80000000\n", log(EVENTS, 80_000_000)], ids=["stated", "printed"]
)
def test_a_rate_gives_times(text):
    assert column(network_of(text), "mean_us") == pytest.approx([90_000, 500, 9500])


def test_printouts_are_runs_even_if_the_events_were_never_cleared():
    later = [(tag, 3 * ticks) for tag, ticks in EVENTS]
    network = network_of(csv(EVENTS) + csv(later))
    assert (network["inferences"], column(network, "ticks")) == (2, [14_400_000, 80_000, 1_520_000])
    assert network_of(csv(EVENTS) + csv(EVENTS + later)) == network


def test_logs_that_follow_each_other_with_no_line_between_are_runs():
    network = network_of(log(EVENTS, None) * 3)
    assert (network["inferences"], column(network, "ticks")) == (3, [7_200_000, 40_000, 760_000])


def test_ticks_for_each_tag():
    text = '"Unique Tag","Total ticks across all events with that tag."\nCONV_2D, 900\nADD, 100\n'
    summary = summary_of(text + '"total number of ticks", 1000\n')
    assert (column(summary["networks"][0], "share"), summary["complete"]) == ([0.9, 0.1], True)
    assert not summary_of(text)["complete"]


def test_a_spreadsheet_groups_thousands():
    saved = "Event;Tag;Ticks\n0;CONV_2D;7.200.000\n1;ADD;40.000\n2;CONV_2D;760.000\n"
    assert network_of(saved) == network_of(csv(EVENTS))


def test_the_csv_view_has_the_ticks():
    Path("micro.csv").write_text(csv(EVENTS))
    assert "7200000" in cli("report", "micro.csv", "--format", "csv").stdout
