"""XML to and from plain JSON: `@name` is an attribute, `#text` is text, and a list repeats its element."""
