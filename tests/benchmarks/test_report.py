import json

import pytest

from benchmarks import chart, report, tables
from benchmarks.cases import CASES
from benchmarks.targets import TARGETS, judge


def outcomes(**rates):
    return {who: {"rate": {"median": rate}} if rate else {"status": "failed"} for who, rate in rates.items()}


@pytest.mark.parametrize(
    ("rates", "value", "verdict"),
    [
        ({"framepipe": 5000, "dataloader": 50, "dali": 100, "usual": 9}, 50, "met"),
        ({"framepipe": 4900, "dataloader": 100, "dali": 50, "usual": 9}, 49, "missed"),
        ({"framepipe": 5000, "dataloader": 50, "dali": None, "usual": 9}, 100, "met, without dali"),
        ({"framepipe": 700}, None, "not measured"),
        ({"framepipe": None, "dali": 100}, None, "not measured"),
    ],
)
def test_a_target_is_judged_against_the_best_peer(rates, value, verdict):
    target, _ = judge({"png": outcomes(**rates)})
    assert (target["value"], target["verdict"]) == (value, verdict)


@pytest.mark.parametrize(("peak", "verdict"), [(1550, "met"), (1551, "missed")])
def test_dalis_memory_is_judged_over_an_idle_process_and_the_rate_beside_it(peak, verdict):
    small = outcomes(framepipe=15000)
    small["framepipe"]["figures"] = {"device_before_mb": 550, "device_peak_mb": peak}
    rows = judge({"png": outcomes(dali=1000, dataloader=600, usual=100), "png_1gb": small})
    judged = [(row["value"], row["verdict"]) for row in rows if row["case"] == "png_1gb"]
    assert judged == [(15, "met"), (peak - 550, verdict)]


def test_every_case_has_a_target():
    assert {target.case for target in TARGETS} == set(CASES)


def test_the_ceiling_is_no_peer():
    speed, share = judge({"video": outcomes(framepipe=4000, dali=500, ceiling=5000)})
    assert (speed["value"], share["value"]) == (8, 80)


def test_the_chart_shows_each_rate_and_the_ratio(tmp_path):
    cases = {case: outcomes(framepipe=12345, dataloader=500, dali=1000) for case in chart.PANELS}
    run = {"cases": cases, "hardware": {"gpu": "a GPU", "cores": 16}}
    with pytest.raises(SystemExit, match="png_1gb, hd_1gb"):
        chart.draw(run, tmp_path / "speed.svg")
    cases |= {case: outcomes(framepipe=4321) for case in ("png_1gb", "hd_1gb")}
    chart.draw(run, tmp_path / "speed.svg")
    drawn = (tmp_path / "speed.svg").read_text(encoding="utf-8")
    assert drawn.count("12,345  (12x)") == drawn.count("<!-- 500 -->") == 6
    assert drawn.count("4,321  (4.3x)") == 2


def test_a_table_shows_the_fastest_peer_and_every_one_that_is_faster():
    def measured(rate):
        spread = {"median": rate, "min": 0.9 * rate, "max": 1.05 * rate, "repeats": 3}
        return {"rate": spread, "cores": 2, "host_mb": 1000, "device_mb": None}

    rates = {"framepipe": 100, "dali": 50, "opencv": 125, "torchvision": 400, "ceiling": 900}
    run = {"cases": {"to_jpeg": {who: measured(rate) for who, rate in rates.items()}}}
    rows = [row.split(" | ")[1:4] for row in tables.compared(tables.JOBS, run).splitlines()[2:]]
    assert rows == [
        ["100 ±10%", "torchvision's encoder alone: 400 ±10%", "**0.25x, slower**"],
        ["", "OpenCV's encoder alone: 125 ±10%", "**0.8x, slower**"],
    ]


def test_every_case_is_in_a_table():
    shown = {*tables.READING, *tables.JOBS, *tables.OPTIONS, *tables.MODELS, *dict(tables.OTHERS)}
    assert shown == set(CASES)


def test_the_docs_show_the_committed_results():
    run = json.loads(report.RESULTS.read_text(encoding="utf-8"))
    pages, drawn = "".join(path.read_text("utf-8") for path in report.PAGES), report.CHART.read_text("utf-8")
    assert sorted(name for _, name, _ in report.PLACE.findall(pages)) == sorted(report.FIGURES)
    assert report.fill(pages, run) == pages, "run `python -m benchmarks.report`"
    for case in chart.CASES:
        assert f"{tables.median(run, case):,.0f}  (" in drawn
