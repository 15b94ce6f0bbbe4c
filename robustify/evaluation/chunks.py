"""Iteration over a split in chunks of bounded size."""

from collections.abc import Iterable, Iterator

from robustify.data.examples import Example, get_sides

DEFAULT_CHUNK_SIZE = 128
MAX_CHUNK_CHARACTERS = 50_000


def iterate_chunks(
    examples: Iterable[Example], chunk_size: int = DEFAULT_CHUNK_SIZE
) -> Iterator[list[Example]]:
    """Yield lists of `chunk_size` examples; a list ends early at `MAX_CHUNK_CHARACTERS` of text."""
    chunk: list[Example] = []
    character_count = 0
    for example in examples:
        chunk.append(example)
        if isinstance(example.input, str | tuple):
            character_count += sum(map(len, get_sides(example.input)))
        if len(chunk) == chunk_size or character_count >= MAX_CHUNK_CHARACTERS:
            yield chunk
            chunk, character_count = [], 0
    if chunk:
        yield chunk
