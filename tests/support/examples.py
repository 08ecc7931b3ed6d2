"""The scripted model and the providers' rules, which live with the examples."""

import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
sys.path.append(str(EXAMPLES))

from provider_rules import problems  # noqa: E402
from scripted_model import scripted_model  # noqa: E402

__all__ = ["EXAMPLES", "problems", "scripted_model"]
