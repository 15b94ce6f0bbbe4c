# Scores every admissible change of each text whose search space fits the query budget.
_target_: robustify.attacks.text.exhaustive.Exhaustive
target: null # a class name or index, or random; null accepts any incorrect class
fits: {modality: text, victim: textcnn, threat: words}
