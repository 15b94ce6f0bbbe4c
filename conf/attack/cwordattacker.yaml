# CWordAttacker (Tong et al., 2020): traditional forms, pinyin, symbols and swaps in Chinese.
_target_: robustify.attacks.text.cwordattacker.CWordAttacker
target: null # a class name or index, or random; null accepts any incorrect class
fits: {modality: text, victim: textcnn, threat: cwordattacker, data: chinese_reviews}
