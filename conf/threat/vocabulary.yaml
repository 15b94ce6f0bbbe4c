# Any word may be replaced by any vocabulary word; the meaning is not preserved.
_target_: robustify.threats.text.vocabulary.VocabularyThreat
language: null # zh, en or other; null uses the data's language
words: null # a list; null uses the victim's vocabulary
max_edits: 0.25 # fraction of the words, rounded up
side: both # of a pair: first, second or both
fits:
  modality: text
