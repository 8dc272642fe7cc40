"""What runs beside each partition's engine."""

from muntin.agents.companion import Companion

COMPANIONS: list[type[Companion]] = []
