# No attack: clean accuracy alone, or clean training as a control.
fits: {modality: null}
