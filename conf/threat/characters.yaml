# Single characters are substituted, deleted or inserted, in any script.
_target_: robustify.threats.text.characters.CharacterThreat
language: null # zh, en or other; null uses the data's language
alphabet: typos # typos, ascii, letters, or the characters to use
max_edits: 0.1 # fraction of the characters, rounded up
side: both # of a pair: first, second or both
fits:
  modality: text
