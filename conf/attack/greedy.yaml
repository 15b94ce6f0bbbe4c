# Greedy search in order of word importance.
_target_: robustify.attacks.text.greedy.Greedy
target: null # a class name or index, or random; null accepts any incorrect class
fits: {modality: text, victim: bert}
