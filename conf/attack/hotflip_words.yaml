# HotFlip's word-level form, with the paper's constraints in addition to the threat's.
defaults:
  - hotflip
  - _self_
min_cosine: 0.8 # between the victim's vectors of a word and its substitute
fits: {victim: textcnn, threat: words, follows_victim: false}
