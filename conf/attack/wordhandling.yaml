# WordHandling (Wang et al., 2019): Chinese homophones, in order of deletion importance.
_target_: robustify.attacks.text.wordhandling.WordHandling
target: null # a class name or index, or random; null accepts any incorrect class
fits: {modality: text, victim: textcnn, threat: homophones, data: chinese_reviews}
