"""Asks again for an earlier run's points, with what it calibrated held fixed."""

from dataclasses import replace

from syscost.errors import SyscostError
from syscost.experiments.catalog import EXPERIMENTS
from syscost.experiments.pages import check_memory
from syscost.experiments.request import Request, declare, make_request
from syscost.parameters import parse_settings
from syscost.run import Params, Run


def _calibrated_grid(run: Run) -> list[Params]:
    steps = {
        group["point"]: {"tax_steps": int(arm["args"]["tax_steps"])}
        for group in run.plan["groups"]
        for arm in group["arms"]
        if arm["args"].get("tax_steps")
    }
    return [point.params | steps.get(number, {}) for number, point in run.results.items()]


def repeating(request: Request, run: Run) -> Request:
    """The arms are declared afresh, because the right flush depends on the kernel."""
    recorded = {**request.recorded, "seed": run.plan["seed"]}
    return replace(request, grid=_calibrated_grid(run), recorded=recorded)


def repeat_request(run: Run, cpu: int | None) -> Request:
    plan = run.plan
    if run.experiment not in EXPERIMENTS or not {"groups", "settings", "seed"} <= set(plan):
        raise SyscostError(
            "That run has no plan to repeat. Only runs from measure, study and boots have one."
        )
    for point in run.results.values():
        given = {name: value for name, value in point.params.items() if value is not None}
        parse_settings(EXPERIMENTS[run.experiment].parameters, given)
    counters = plan.get("counters", {})
    # Older runs record that only in the reason that they give for each count.
    counted = counters.get("wanted", "switched off" not in str(counters))
    asked = make_request(
        run.experiment, plan["settings"], plan["budget_s"], plan["rounds"], cpu, counted
    )
    request = repeating(asked, run)
    check_memory(declare(request, request.grid)[1])
    return request
