"""English and Simplified Chinese. The English text is the key to the Chinese in zh.json."""

import json
from importlib.resources import files

CHINESE: dict[str, str] = json.loads(files(__package__).joinpath("zh.json").read_bytes())
LANGUAGES = ("en", "zh")


def language_of(chosen: str | None, accepted: str) -> str:
    """The one chosen in the console, or else the first of ours that the browser lists."""
    wishes = (chosen or "", *(each.strip().lower()[:2] for each in accepted.split(",")))
    return next((each for each in wishes if each in LANGUAGES), "en")


def translate(language: str, text: str, /, **values: object) -> str:
    text = CHINESE.get(text, text) if language == "zh" else text
    return text.format(**values) if values else text


class InputError(Exception):
    """What is wrong with a form, and with which field. The text is translated when it is shown."""

    def __init__(
        self, text: str, /, *, field: str | None = None, status: int = 400, **values: object
    ) -> None:
        super().__init__(text)
        self.text, self.field, self.status, self.values = text, field, status, values

    def beside(self, field: str | None, **values: object) -> "InputError":
        made = type(self)(self.text, field=field, status=self.status)
        made.values = self.values | values
        return made
