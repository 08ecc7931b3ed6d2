"""The addresses and links inside a text."""

# Chinese characters and kana, which are written with no space between them and an address.
UNSPACED = "\u3041-\u30ff\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U0003134f"

_OPENER_OF = {")": "(", "]": "[", "}": "{"}


def without_closing_marks(word: str) -> str:
    """Drops the sentence's own punctuation from the end. A bracket that the word opened stays."""
    unopened = {closer: word.count(closer) - word.count(opener) for closer, opener in _OPENER_OF.items()}
    end = len(word)
    while end and ((last := word[end - 1]) in ".,;:!?'’*" or unopened.get(last, 0) > 0):
        if last in unopened:
            unopened[last] -= 1
        end -= 1
    return word[:end]
