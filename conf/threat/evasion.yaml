# What evaders write: misspellings, leetspeak, homoglyphs, pinyin and more, mixed in one text.
_target_: robustify.threats.text.evasion.EvasionThreat
language: null # zh, en or other; null uses the language of the data
families: null # such as [typo,leetspeak] or [default,contextual]; null selects the defaults
max_edits: 0.25 # fraction of the words, rounded up
side: both # of a pair: first, second or both
seed: ${seed} # of the sample of perturbations
fits:
  modality: text
