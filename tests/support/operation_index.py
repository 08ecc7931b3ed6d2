"""Writes the commands' index of the admin operations. `make index` runs it."""

from pathlib import Path

from agent_reach import cli
from agent_reach.api.admin.operations import all_operations

FILE = Path(cli.__file__).with_name("operation_index.py")
_HEAD = '''"""The admin operations' routes, so that commands import no server. `make index` writes this."""

ROUTES = {
'''


def index():
    operations = sorted(all_operations(), key=lambda each: each.name)
    return (
        _HEAD + "".join(f'    "{each.name}": "{each.method} {each.path}",\n' for each in operations) + "}\n"
    )


if __name__ == "__main__":
    FILE.write_text(index())
