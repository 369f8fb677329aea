"""Prices become returns between adjacent dates, whatever the order of the rows."""

import numpy as np
import pandas as pd
import pytest

import ambiset

DATES = pd.date_range("2024-01-01", periods=250)
GROWTH = 1.01 ** np.arange(250)


def evaluate_prices(frame=None, holdings=None, **data):
    task = {"type": "portfolio", "input": "prices", "holdings": {"a": 1}}
    if holdings is not None:
        task["holdings"] = holdings
    return ambiset.run({"task": task, "data": data}, data=frame).values


@pytest.mark.parametrize("layout", ["index", "unnamed_column", "id", "exclude", "time"])
def test_newest_first_prices_give_positive_returns(layout, tmp_path):
    frame = pd.DataFrame({"a": 10 * GROWTH, "b": 70 * GROWTH}, index=DATES)[::-1]
    if layout == "index":
        values = evaluate_prices(frame)
    elif layout == "unnamed_column":
        frame.to_csv(tmp_path / "prices.csv")
        values = evaluate_prices(path=str(tmp_path / "prices.csv"))
    else:
        values = evaluate_prices(frame.reset_index(names="day"), **{layout: "day"})
    assert values["sample_mean"] == pytest.approx(0.01, rel=1e-9)


def test_no_return_spans_dropped_rows():
    returns = np.random.default_rng(0).normal(0.003, 0.01, (250, 2))
    frame = pd.DataFrame(50 * np.cumprod(1 + returns, axis=0), columns=["a", "b"], index=DATES)
    frame.iloc[100:160, 1] = np.nan
    expected = np.delete(returns[:, 0], [0, *range(100, 161)])
    values = evaluate_prices(frame, missing="drop")
    assert values["rows_used"] == len(expected)
    assert values["sample_variance"] == pytest.approx(expected.var(), rel=1e-9)


def test_prices_without_adjacent_rows_raise():
    with pytest.raises(ambiset.DataError, match="two adjacent rows"):
        evaluate_prices({"a": [10.0, None, 11.0]}, missing="drop")


def test_holdings_may_be_a_series():
    frame = pd.DataFrame({"a": 10 * GROWTH, "b": 70 * GROWTH**2})
    values = evaluate_prices(frame, pd.Series({"b": 0.25, "a": 0.75}))
    assert values["sample_mean"] == pytest.approx(0.75 * 0.01 + 0.25 * 0.0201, rel=1e-9)


@pytest.mark.parametrize(
    ("frequency", "absent_count", "is_gap"),
    [
        ("B", 0, False),
        ("B", 6, False),
        ("B", 60, True),
        ("W", 1, False),
        ("W", 2, True),
        ("ME", 0, False),
        ("ME", 1, True),
        ("YE", 1, True),
    ],
)
@pytest.mark.parametrize("is_integer", [False, True])
def test_a_return_spans_a_closure_but_no_longer_gap(frequency, absent_count, is_gap, is_integer):
    dates = pd.date_range("1990-01-01", periods=100, freq=frequency)
    days = dates.strftime("%Y%m%d").astype(int) if is_integer else dates
    frame = pd.DataFrame({"day": days, "a": GROWTH[:100], "b": 1.0})
    task = {"type": "portfolio", "input": "prices", "holdings": {"a": 1}}
    frame = frame.drop(range(20, 20 + absent_count))
    result = ambiset.run({"task": task, "data": {"time": "day"}}, data=frame)
    assert result.values["rows_used"] == len(frame) - 1 - is_gap
    assert any("between rows 20 and 21" in note for note in result.notes) == is_gap
    if is_gap:
        assert result.values["sample_mean"] == pytest.approx(0.01, rel=1e-9)


def test_a_backtest_finds_the_same_gaps_in_every_window():
    """The period is that of the whole table, so the last, daily rows do not shorten it."""
    dates = pd.date_range("2010-01-31", periods=40, freq="ME").delete(25)
    dates = dates.append(pd.date_range("2013-05-01", periods=8))
    prices = np.random.default_rng(0).uniform(90, 110, (len(dates), 2))
    spec = {
        "task": {"type": "portfolio", "input": "prices"},
        "validation": {"type": "rolling", "window": 11, "step": 12},
    }
    result = ambiset.run(spec, data=pd.DataFrame(prices, dates, ["a", "b"]))
    assert result.values["validation"]["rows_scored"] == len(dates) - 2 - 11


def test_percentages_give_the_result_of_fractions():
    returns = np.random.default_rng(0).normal(0.01, 0.04, (50, 3))
    spec = {"task": {"type": "portfolio", "input": "percentages"}}
    expected = ambiset.run({"task": "portfolio"}, data=returns).values["objective"]
    assert ambiset.run(spec, data=100 * returns).values["objective"] == pytest.approx(expected)
    with pytest.raises(ambiset.DataError, match="input: percentages"):
        ambiset.run({"task": "portfolio"}, data=100 * returns)
