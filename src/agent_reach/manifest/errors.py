"""Why a connector cannot be registered or loaded."""


class InvalidConnector(Exception):
    """A file cannot be registered. Each problem reads `file:line: cause and fix`."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems
