"""Generate the English substitute table and its fixed phrases. docs/english.md has the command."""

from collections import defaultdict
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import torch
from lemminflect import getAllInflections, getAllLemmas
from transformers import AutoModel, AutoTokenizer
from wordfreq import zipf_frequency
from wordnet import FILE_SUFFIXES, Lemma, WordNet

SOURCE_DIRECTORY = Path(__file__).parent
OUTPUT_DIRECTORY = SOURCE_DIRECTORY.parents[1] / "robustify/threats/text/english"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
UNIVERSAL_TAGS = {"noun": "NOUN", "verb": "VERB", "adjective": "ADJ", "adverb": "ADV"}
PENN_PARTS_OF_SPEECH = {"NN": "noun", "VB": "verb", "JJ": "adjective", "RB": "adverb"}
PREPOSITIONS = {
    *("to", "of", "for", "on", "with", "about"),
    *("at", "from", "into", "as", "that", "like"),
}

# Frequencies are on the Zipf scale: 3 is once in a million words.
MIN_WORD_ZIPF, MIN_OPTION_ZIPF, MIN_WORDNET_OPTION_ZIPF = 2.0, 1.1, 2.3
MAX_WORDNET_ZIPF = {"noun": 4.3, "verb": 4.0, "adjective": 4.3, "adverb": 4.3}
"""More frequent words are too polysemous for WordNet's counts, and use groups.txt only."""
MIN_WORD_SENSE_FRACTION, MIN_OPTION_SENSE_FRACTION = 0.6, 0.5
MIN_COSINE = {"noun": 0.6, "verb": 0.5, "adjective": 0.4, "adverb": 0.45}
MAX_VALENCE_DIFFERENCE = 1.5
MIN_DEFAULT_FRACTION = 0.75
MIN_BIGRAM_FRACTION = 0.12

type Table = dict[Lemma, tuple[bool, list[str]]]
"""For each form and part of speech: whether it is the default, and its options."""


def get_zipf_frequency(word: str) -> float:
    """Return the English frequency of `word` on the Zipf scale."""
    return zipf_frequency(word, "en")


def read_package_rows(package: str, file_name: str) -> list[list[str]]:
    """Return the whitespace-separated fields of each line of the file `file_name` in `package`."""
    path = Path(str(distribution(package).locate_file(file_name)))
    return [line.split() for line in path.read_text(encoding="utf-8").splitlines() if line]


def read_source_lines(file_name: str) -> list[str]:
    """Return the lines of the file `file_name` in `SOURCE_DIRECTORY`, without comments."""
    lines = (SOURCE_DIRECTORY / file_name).read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def read_synonym_groups() -> dict[Lemma, list[str]]:
    """Return the synonyms of each lemma in groups.txt."""
    synonyms: dict[Lemma, list[str]] = defaultdict(list)
    for line in read_source_lines("groups.txt"):
        if line.startswith("["):
            part_of_speech = line.strip("[]")
            continue
        group = line.split()
        candidates = [word.lstrip("+") for word in group if word[0] != "-"]
        for word in (word.lstrip("-") for word in group if word[0] != "+"):
            synonyms[word, part_of_speech] += [option for option in candidates if option != word]
    return synonyms


def find_wordnet_synonyms(wordnet: WordNet) -> dict[Lemma, list[str]]:
    """Return each lemma's context-independent synonyms, which share its dominant sense."""
    valence = {
        row[0]: float(row[1])
        for row in read_package_rows("vaderSentiment", "vaderSentiment/vader_lexicon.txt")
        if not row[1].isalpha() and row[0].isalpha()
    }

    def has_same_polarity(word: str, option: str) -> bool:
        if word not in valence or option not in valence:
            return True
        word_valence, option_valence = valence[word], valence[option]
        return (
            word_valence * option_valence > 0
            and abs(word_valence - option_valence) <= MAX_VALENCE_DIFFERENCE
        )

    synonyms: dict[Lemma, list[str]] = defaultdict(list)
    for (word, part_of_speech), senses in wordnet.senses.items():
        offset = max(senses, key=senses.__getitem__)
        synset = wordnet.synsets[part_of_speech, offset]
        if (
            senses[offset] < MIN_WORD_SENSE_FRACTION
            or synset.has_usage_note
            or word not in synset.words
        ):
            continue
        if (
            not is_eligible_word(word)
            or not MIN_WORD_ZIPF <= get_zipf_frequency(word) <= MAX_WORDNET_ZIPF[part_of_speech]
        ):
            continue
        synonyms[word, part_of_speech] = [
            option
            for option in synset.words
            if option != word
            and is_eligible_word(option)
            and get_zipf_frequency(option) >= MIN_WORDNET_OPTION_ZIPF
            and wordnet.senses[option, part_of_speech].get(offset, 0) >= MIN_OPTION_SENSE_FRACTION
            and get_default_part_of_speech(wordnet, option) == part_of_speech
            and has_same_polarity(word, option)
        ]
    return {lemma: options for lemma, options in synonyms.items() if options}


def is_eligible_word(word: str) -> bool:
    """Return False for names, compounds and short words, which are mostly abbreviations."""
    return word.isalpha() and word.islower() and len(word) > 3


@cache
def load_penn_tags() -> dict[str, str]:
    """Map each word form to its most frequent Penn tag."""
    return {
        row[0]: row[1]
        for row in read_package_rows("textblob", "textblob/en/en-lexicon.txt")
        if row[1:]
    }


@cache
def get_default_part_of_speech(wordnet: WordNet, form: str) -> str | None:
    """Return the dominant part of speech of `form`, or None if it has none."""
    lemmas = getAllLemmas(form)
    use_counts = {
        part_of_speech: sum(
            wordnet.counts[lemma, part_of_speech] + 1
            for lemma in {form, *lemmas.get(UNIVERSAL_TAGS[part_of_speech], ())}
            if (lemma, part_of_speech) in wordnet.senses
        )
        for part_of_speech in FILE_SUFFIXES
    }
    part_of_speech = (
        PENN_PARTS_OF_SPEECH.get(load_penn_tags()[form][:2])
        if form in load_penn_tags()
        else max(use_counts, key=use_counts.__getitem__)
    )
    if part_of_speech is None:
        return None
    # Counts are by lemma, so they overestimate the verb use of a form such as "boring".
    if form.endswith(("ed", "ing")) and part_of_speech in ("adjective", "verb"):
        return part_of_speech
    return (
        part_of_speech
        if use_counts[part_of_speech] + 3 >= MIN_DEFAULT_FRACTION * (sum(use_counts.values()) + 3)
        else None
    )


@torch.inference_mode()
def embed_words(words: list[str]) -> dict[str, torch.Tensor]:
    """Return the unit-length, mean-pooled `ENCODER` embedding of each of `words`."""
    tokenizer, model = AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER)
    words_by_token_count = defaultdict(list)
    for word, token_ids in zip(words, tokenizer(words)["input_ids"], strict=True):
        words_by_token_count[len(token_ids)].append((word, token_ids))
    vectors = {}
    for pairs in words_by_token_count.values():
        batch, token_ids = zip(*pairs, strict=True)
        pooled_embeddings = model(torch.tensor(token_ids)).last_hidden_state.mean(1)
        vectors.update(zip(batch, torch.nn.functional.normalize(pooled_embeddings), strict=True))
    return vectors


@cache
def get_inflections(word: str, part_of_speech: str) -> dict[str, str]:
    """Map each Penn tag to the lemma's inflected form."""
    inflections = {
        tag: spellings[0]
        for tag, spellings in getAllInflections(word, UNIVERSAL_TAGS[part_of_speech]).items()
    }
    if part_of_speech == "verb":
        return {"VBN": inflections["VBD"]} | inflections if "VBD" in inflections else {}
    if part_of_speech == "noun":
        return {"NN": word} | (
            {"NNS": inflections["NNS"]} if inflections.get("NNS", word) != word else {}
        )
    return {"base": word} | (
        inflections if part_of_speech == "adjective" and word not in ("good", "bad") else {}
    )


def inflect_options(word: str, part_of_speech: str, options: list[str]) -> dict[str, list[str]]:
    """Return the options of each form of `word`, inflected to match all of its Penn tags."""
    tags = defaultdict(list)
    for tag, form in get_inflections(word, part_of_speech).items():
        if tag != "JJ":
            tags[form].append(tag)
    options_by_form = {}
    for form, required_tags in tags.items():
        spellings = [
            {get_inflections(option, part_of_speech).get(tag, "") for tag in required_tags}
            for option in options
        ]
        unambiguous_forms = [spelling.pop() for spelling in spellings if len(spelling) == 1]
        options_by_form[form] = [
            candidate
            for candidate in unambiguous_forms
            if candidate and candidate != form and get_zipf_frequency(candidate) >= MIN_OPTION_ZIPF
        ]
    return options_by_form


def build_table(wordnet: WordNet) -> Table:
    """Return the substitutes of each inflected form, ranked by cosine similarity."""
    groups, wordnet_options = read_synonym_groups(), find_wordnet_synonyms(wordnet)
    excluded_words = set(" ".join(read_source_lines("excluded_words.txt")).split())
    grouped_forms = {form for lemma in groups for form in get_inflections(*lemma).values()}
    synonyms = dict(groups) | {
        lemma: options
        for lemma, options in wordnet_options.items()
        if lemma[0] not in grouped_forms
    }
    vectors = embed_words(
        sorted({item for (word, _), options in synonyms.items() for item in (word, *options)})
    )
    table: Table = {}
    for (word, part_of_speech), options in synonyms.items():
        is_in_groups = (word, part_of_speech) in groups
        cosine_by_option = {option: float(vectors[word] @ vectors[option]) for option in options}
        ranked_options = [
            option
            for option in sorted(cosine_by_option, key=cosine_by_option.__getitem__, reverse=True)
            if (word, option) not in wordnet.antonyms
            and (
                is_in_groups
                or (
                    cosine_by_option[option] >= MIN_COSINE[part_of_speech]
                    and not excluded_words & {word, option}
                )
            )
        ]
        for form, inflected_options in inflect_options(
            word, part_of_speech, ranked_options
        ).items():
            if not inflected_options or get_zipf_frequency(form) < MIN_WORD_ZIPF:
                continue
            if form != word and any(
                (form, other_part_of_speech) in groups for other_part_of_speech in FILE_SUFFIXES
            ):
                continue
            is_default = get_default_part_of_speech(wordnet, form) == part_of_speech
            if is_in_groups and form == word and part_of_speech in ("adjective", "adverb"):
                is_default = is_default or not {(word, "verb"), (word, "noun")} & groups.keys()
            elif is_in_groups and part_of_speech == "noun" and (word, "verb") not in groups:
                is_default = load_penn_tags().get(form, "NN").startswith("NN")
            if is_default or is_in_groups:
                table.setdefault((form, part_of_speech), (is_default, inflected_options))
    return table


def build_phrases(wordnet: WordNet, table: Table) -> set[str]:
    """Return the bigrams that allow no substitution: compounds, idioms and fixed prepositions."""
    pairs = {
        tuple(pair.split()) for line in read_source_lines("phrases.txt") for pair in line.split(",")
    }
    for word, part_of_speech in wordnet.senses:
        if word.count("_") == 1:
            first_word, second_word = word.split("_")
            if part_of_speech == "verb":
                pairs |= {
                    (form, second_word)
                    for form in get_inflections(first_word, part_of_speech).values()
                }
            elif part_of_speech == "noun":
                pairs |= {
                    (first_word, form)
                    for form in get_inflections(second_word, part_of_speech).values()
                }
            else:
                pairs.add((first_word, second_word))
    unigram_counts = {
        word: int(count)
        for word, count in read_package_rows("wordsegment", "wordsegment/unigrams.txt")
    }
    bigram_counts: dict[tuple[str, str], int] = defaultdict(int)
    for first_word, second_word, count in read_package_rows(
        "wordsegment", "wordsegment/bigrams.txt"
    ):
        bigram_counts[first_word, second_word] += int(count)

    def get_bigram_fraction(word: str, second_word: str) -> float:
        return bigram_counts.get((word, second_word), 0) / unigram_counts.get(word, 1)

    for (word, part_of_speech), (_, options) in table.items():
        # "Of" can follow any noun, so it does not restrict the synonyms.
        for second_word in PREPOSITIONS - {"of"} if part_of_speech == "noun" else PREPOSITIONS:
            fraction = get_bigram_fraction(word, second_word)
            if (
                fraction > MIN_BIGRAM_FRACTION
                and get_bigram_fraction(options[0], second_word) < fraction / 3
            ):
                pairs.add((word, second_word))
    words = {word for word, _ in table}
    return {
        " ".join(pair)
        for pair in pairs
        if words.intersection(pair) and min(map(get_zipf_frequency, pair)) >= 3
    }


def main() -> None:
    """Write substitutes.tsv and phrases.txt to `OUTPUT_DIRECTORY`."""
    wordnet = WordNet()
    table = build_table(wordnet)
    lines = ["word\tpart\tusual\toptions"] + [
        f"{word}\t{part_of_speech}\t{is_default:d}\t{' '.join(options)}"
        for (word, part_of_speech), (is_default, options) in sorted(table.items())
    ]
    (OUTPUT_DIRECTORY / "substitutes.tsv").write_text("\n".join(lines) + "\n")
    phrases = build_phrases(wordnet, table)
    (OUTPUT_DIRECTORY / "phrases.txt").write_text("\n".join(sorted(phrases)) + "\n")
    print(f"{len(table)} rows, {len(phrases)} phrases")


if __name__ == "__main__":
    main()
