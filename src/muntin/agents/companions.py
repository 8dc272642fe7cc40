"""What runs beside each partition's engine."""

from muntin.agents.companion import Companion
from muntin.agents.outputs import Outputs
from muntin.agents.replay import ReplayAgent

COMPANIONS: list[type[Companion]] = [ReplayAgent, Outputs]
