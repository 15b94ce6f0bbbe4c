# ISMA (Xu and Wu, 2026): slime mould search over words, then look-alike characters.
_target_: robustify.attacks.text.isma.Isma
target: null # a class name or index, or random; null accepts any incorrect class
population: 6
restart: 0.03 # probability per iteration that a member is replaced by a random one
lookalike_share: 0.2 # fraction of the query budget reserved for the look-alike stage
training:
  population: 3
fits: {modality: text, victim: bert}
