"""The capacity calls' results, with the words and the charts that the page shows of them."""

from dataclasses import asdict

from perfdb.core.capacity import Estimate, Simulation
from perfdb.core.plan_words import deployment_words, evidence_of, option_words, run_words
from perfdb.core.plans import Plan
from perfdb.formats.simulations import summary_json
from perfdb.plot.reports import report_html
from perfdb.plot.schedules import schedule_figure
from perfdb.plot.simulations import LATENCIES, distribution_figure, timeline_figure
from perfdb.plot.style import Json
from perfdb.serving.engines.registry import release_of


def plan_view(plan: Plan) -> Json:
    worded = {
        name: [asdict(option) | {"words": option_words(option)} for option in getattr(plan, name)]
        for name in ("options", "front")
    }
    drawn = {"report": report_html(plan), "schedule_figure": plan.schedule and schedule_figure(plan)}
    return asdict(plan) | worded | drawn


def simulation_view(simulation: Simulation) -> Json:
    """It has charts in place of the frames, which may have a million rows."""
    drawn = [latency for latency in LATENCIES if getattr(simulation, latency)]
    return summary_json(simulation) | {
        "heading": run_words(simulation),
        "summary": deployment_words(simulation.deployment, release_of(simulation.deployment)),
        "evidence": [each._asdict() for each in evidence_of(simulation)],
        "distributions": {latency: distribution_figure(simulation, latency) for latency in drawn},
        "timeline": timeline_figure(simulation),
    }


def estimate_view(estimate: Estimate) -> Json:
    return asdict(estimate) | {
        "summary": deployment_words(estimate.deployment, release_of(estimate.deployment))
    }
