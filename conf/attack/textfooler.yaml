# TextFooler (Jin et al., 2020): synonyms, in order of deletion importance.
_target_: robustify.attacks.text.textfooler.TextFooler
target: null # a class name or index, or random; null accepts any incorrect class
synonyms: 50 # the maximum per word
fits: {modality: text, victim: bert, threat: words}
