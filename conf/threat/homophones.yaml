# WordHandling's edit: characters of Chinese words are replaced by homophones.
_target_: robustify.threats.text.chinese.paper_edits.HomophoneThreat
language: null # must be zh; null uses the data's language
max_edits: 0.25 # fraction of the words, rounded up
side: both # of a pair: first, second or both
fits:
  modality: text
