"""A few neutral words or symbols at either end of the text (`fyi, ...`, `... ref 4821`)."""

import re
from collections.abc import Iterator, Sequence
from random import Random
from string import ascii_lowercase, digits

from robustify.threats.text.perturbations.base import Edit, Perturbation
from robustify.threats.text.segmentation import Span

SAMPLE_COUNT = 16
# These express no opinion or request. `9` is a digit placeholder, `?` a letter placeholder.
UNIVERSAL_FILLERS = "...|--|***|>>|~~|##|//|9999|#999|99:99|99/99|[99]|(?9)|????99|•|※|👉|📌|🕒"
PHRASES = {
    "en": (
        "anyway|by the way|btw|fyi|so|hmm|um|ok so|you know|i mean|for the record|as i said|ps|note"
        "|update|that is all|in other words|at any rate|on monday|on tuesday|on thursday|on sunday"
        "|this morning|this afternoon|yesterday|last week|sent from my phone|posted at 99:99"
        "|ref 9999|page 99|part 9|item 99|from the office|on the train|end of message|re|edit"
    ),
    "zh": (
        "话说|总之|顺便说一下|对了|那个|嗯|就是说|其实|说实话|以上|补充一下|另外|记录一下|如题|今天|昨天|周一|周三"
        "|周末|上午|下午|晚上|来自手机|第9条|编号9999|9月9日|在办公室|在路上|写于99点|个人看法|就这样|备注"
    ),
}
DELIMITERS = {"zh": ("，", " ", "。", "：", "～")}
DEFAULT_DELIMITERS = (" ", ", ", " - ", ": ", " ... ", "\n")


class Filler(Perturbation):
    """Insert one or two fillers before or after the text."""

    name = "filler"
    mitigation = None

    def __init__(self, language: str) -> None:
        phrases = PHRASES[language].split("|") if language in PHRASES else []
        self.fillers = phrases + UNIVERSAL_FILLERS.split("|")
        self.delimiters = DELIMITERS.get(language, DEFAULT_DELIMITERS)

    def sample_edits(
        self, text: str, spans: Sequence[Span], density: float, rng: Random
    ) -> Iterator[Edit]:
        for _ in range(SAMPLE_COUNT if spans else 0):
            prefix = self._sample_filler(rng) + rng.choice(self.delimiters)
            suffix = rng.choice(self.delimiters) + self._sample_filler(rng)
            yield Edit(0, 0, prefix, (self.name,), 0.2)
            yield Edit(len(text), len(text), suffix, (self.name,), 0.2)

    def _sample_filler(self, rng: Random) -> str:
        template = " ".join(rng.sample(self.fillers, rng.randint(1, 2)))
        return re.sub(
            r"[9?]",
            lambda match: rng.choice(digits if match[0] == "9" else ascii_lowercase),
            template,
        )
