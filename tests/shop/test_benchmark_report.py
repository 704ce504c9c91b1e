from xml.etree import ElementTree

from benchmarks.chart import svg
from benchmarks.report import Figure, Results, ratios_table


def results(**measures):
    figures = {
        measure.replace("_", "-"): {name: Figure(samples=samples) for name, samples in by_name.items()}
        for measure, by_name in measures.items()
    }
    return Results(figures=figures)


def ratios(results):
    rows = ratios_table(results).splitlines()[2:]
    return [[cell.strip() for cell in row.split("|")[3:-1]] for row in rows]


def test_a_ratio_is_against_the_best_peer_whichever_way_is_better():
    turn = {"freewheel": [10, 20, 900], "pydantic-ai": [100], "openai-agents": [90]}
    turn |= {"pydantic-ai-remote": [120], "openai-agents-remote": [80]}
    throughput = {"freewheel": [50], "pydantic-ai": [20], "openai-agents": [10]}
    first_token = {"freewheel": [10], "pydantic-ai": [200], "openai-agents": [300]}
    assert ratios(results(turn=turn, first_token=first_token, throughput=throughput)) == [
        ["openai-agents-remote", "4.00x", "4x", "met"],
        ["openai-agents-remote, not streaming", "8.00x", "4x", "met"],
        ["pydantic-ai", "2.50x", "3x", "missed"],
    ]


def test_no_target_is_met_by_leaving_a_peer_out():
    assert ratios(results(turn={"freewheel": [1], "pydantic-ai": [100]})) == []


def test_bars_are_in_proportion():
    chart = ElementTree.fromstring(svg(results(turn={"freewheel": [25], "pydantic-ai": [100]})))
    ours, theirs = (float(bar.get("width")) for bar in chart.findall("{*}g/{*}rect"))
    assert theirs == 4 * ours
