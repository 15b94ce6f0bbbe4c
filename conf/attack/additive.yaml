# Thompson sampling on a linear model of edit effects, fitted to the search's own queries.
_target_: robustify.attacks.text.additive.Additive
target: null # a class name or index, or random; null accepts any incorrect class
surrogate: null # a model whose gradients are used instead of the victim's
fits: {modality: text, victim: bert}
