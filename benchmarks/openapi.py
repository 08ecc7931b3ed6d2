"""`python -m benchmarks.openapi [DOCUMENT ...]`: how much of real OpenAPI documents works, and how fast."""

import argparse
import asyncio
import tempfile
from pathlib import Path

from tests.importers.openapi.survey import DOCUMENTS, exercise, onboard
from tests.support.gateway import Gateway, new_tenant
from tests.support.upstream import upstream_server

ROW = "{:22} {:>10} {:>8} {:>9} {:>10} {:>8} {:>8} {:>6} {:>6}"


async def measure(gateway: Gateway, files: list[Path], calls: int, folder: Path) -> None:
    heads = ("operations", "exported", "import s", "register s", "export s", "requests", "agree", "unsent")
    print(ROW.format("document", *heads))
    surveys = []
    for file in files:
        async with upstream_server() as upstream, new_tenant(gateway, upstream) as shop:
            survey = await onboard(shop, file, folder)
            if calls:
                await exercise(shop, file, survey, calls=calls)
        surveys.append(survey)
        seconds = (f"{each:.1f}" for each in survey.seconds.values())
        counts = (survey.called, survey.agreed, len(survey.unsent))
        print(ROW.format(file.name, survey.operations, survey.exported, *seconds, *counts), flush=True)
        for kind in ("skipped", "export_problems", "unsent", "disagreed"):
            for finding in getattr(survey, kind):
                print(f"    {kind}: {' '.join(str(finding).split())[:600]}", flush=True)
    total = {
        key: sum(getattr(each, key) for each in surveys)
        for key in ("operations", "exported", "called", "agreed")
    }
    print(
        "{exported} of {operations} operations exported; {agreed} of {called} requests agree".format(**total)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", nargs="*", type=Path, help=f"default: all in {DOCUMENTS}")
    parser.add_argument("--calls", type=int, default=2, help="for each operation; 0 only imports and exports")
    options = parser.parse_args()
    files = options.documents or sorted(f for f in DOCUMENTS.glob("*") if f.suffix in (".json", ".yaml"))
    if not files:
        parser.error(f"there are no documents in {DOCUMENTS}; name some")
    with tempfile.TemporaryDirectory() as folder:
        gateway = Gateway(Path(folder)).start()
        try:
            asyncio.run(measure(gateway, files, options.calls, Path(folder)))
        finally:
            gateway.stop()


if __name__ == "__main__":
    main()
