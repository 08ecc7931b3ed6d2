"""Actions as tools, in the formats that models take."""

from agent_reach.catalog.export.formats import FORMATS
from agent_reach.catalog.export.listing import Exporter

__all__ = ["FORMATS", "Exporter"]
