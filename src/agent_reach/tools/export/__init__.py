"""Actions as tools, in the formats that models take."""

from agent_reach.tools.export.formats import FORMATS
from agent_reach.tools.export.listing import Exporter

__all__ = ["FORMATS", "Exporter"]
