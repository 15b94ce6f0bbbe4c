# HotFlip (Ebrahimi et al., 2018): characters on a character victim, else words.
_target_: robustify.attacks.text.hotflip.HotFlip
target: null # a class name or index, or random; null accepts any incorrect class
surrogate: null # a model whose gradients are used instead of the victim's
beam: 10 # 1 is greedy search
one_backward: false # the training form: edits are chosen by gradient and not scored
random_start: 0.0 # with one_backward: the fraction of character edits chosen at random
character_passes: 1 # with one_backward: gradients per text; 1 allows only flips
real_words: false # whether a character edit may produce a word of the model's vocabulary
min_cosine: null # see hotflip_words
training:
  one_backward: true
  random_start: 0.34 # with 0, the flips leak the label to the model
  character_passes: 2
fits: {modality: text, victim: charcnn_lstm, data: english_reviews, follows_victim: true}
