import json

import pytest

from benchmarks import chart, report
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


def test_the_stereo_video_needs_one_of_its_two_targets():
    def verdicts(**rates):
        return [target["verdict"] for target in judge({"stereo": outcomes(**rates)})]

    assert verdicts(framepipe=95, script=50, ceiling=100) == ["missed; either will do", "met"]
    assert verdicts(framepipe=80, script=50, ceiling=100) == ["missed", "missed"]


def test_the_chart_shows_each_rate_and_the_ratio(tmp_path):
    cases = {case: outcomes(framepipe=12345, dataloader=500, dali=1000) for case in chart.PANELS}
    chart.draw({"cases": cases, "hardware": {"gpu": "a GPU", "cores": 16}}, tmp_path / "speed.svg")
    drawn = (tmp_path / "speed.svg").read_text(encoding="utf-8")
    assert drawn.count("12,345  (12.3x)") == drawn.count("<!-- 500 -->") == 4


def test_the_docs_show_the_committed_results():
    run = json.loads(report.RESULTS.read_text(encoding="utf-8"))
    page, drawn = (path.read_text(encoding="utf-8") for path in (report.PAGE, report.CHART))
    assert report.fill(page, run) == page, "run `python -m benchmarks.report`"
    for case in chart.PANELS:
        assert f"{run['cases'][case]['framepipe']['rate']['median']:,.0f}  (" in drawn
