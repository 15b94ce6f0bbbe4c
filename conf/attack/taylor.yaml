# First-order word attack (Mokarrami Sefidab et al.), by default with any vocabulary word.
_target_: robustify.attacks.text.taylor.Taylor
target: null # a class name or index, or random; null accepts any incorrect class
surrogate: null # a model whose gradients are used instead of the victim's
fits: {modality: text, victim: textcnn, threat: vocabulary, data: english_reviews}
