import json

import pytest

from benchmarks import chart, report
from benchmarks.targets import judge


def outcomes(**rates):
    return {who: {"rate": {"median": rate}} if rate else {"status": "failed"} for who, rate in rates.items()}


@pytest.mark.parametrize(
    ("rates", "value", "verdict"),
    [
        ({"framepipe": 700, "dataloader": 50, "dali": 100}, 7, "met"),
        ({"framepipe": 690, "dataloader": 100, "dali": 50}, 6.9, "missed"),
        ({"framepipe": 700, "dataloader": 50, "dali": None}, 14, "met, without dali"),
        ({"framepipe": 700}, None, "not measured"),
        ({"framepipe": None, "dali": 100}, None, "not measured"),
    ],
)
def test_a_target_is_judged_against_the_best_peer(rates, value, verdict):
    [target] = judge({"jpeg": outcomes(**rates)})
    assert (target["value"], target["verdict"]) == (value, verdict)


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
