"""From declarations to a plan, one small rule at a time."""

from muntin.planner.building import build
from muntin.planner.loading import load
from muntin.planner.pipeline import Pipeline
from muntin.planner.plan import Feature, Plan

__all__ = ["Feature", "Pipeline", "Plan", "build", "load"]
