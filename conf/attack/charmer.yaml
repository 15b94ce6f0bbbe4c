# Adds the best single character edit, repeatedly, after Charmer (Abad Rocamora et al., 2024).
_target_: robustify.attacks.text.charmer.Charmer
target: null # a class name or index, or random; null accepts any incorrect class
positions: 20 # positions that pass the first round of a step
queries_per_edit: 320 # the maximum for choosing one edit
fits: {modality: text, victim: charcnn_lstm, threat: characters}
