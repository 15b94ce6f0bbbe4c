# Words are replaced by synonyms and, in Chinese, by look-alike spellings.
_target_: robustify.threats.text.words.WordThreat
language: null # zh, en or other; null uses the data's language
lexicon: null # null (the language's default), hownet, openhownet, or a TSV file used as written
lookalikes: true # with hownet and openhownet only
max_options: null # maximum number of options for each word; null for no limit
max_edits: 0.25 # fraction of the words, rounded up
side: both # of a pair: first, second or both
fits:
  modality: text
