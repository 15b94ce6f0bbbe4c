# CWordAttacker's edits to Chinese words: traditional forms, pinyin, symbols, swapped characters.
_target_: robustify.threats.text.chinese.paper_edits.CWordAttackerThreat
language: null # must be zh; null uses the data's language
max_edits: 0.25 # fraction of the words, rounded up
side: both # of a pair: first, second or both
fits:
  modality: text
