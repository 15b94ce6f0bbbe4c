# The threat's attack suite, which has no parameters. Training uses isma for text and pgd for images.
fits: {modality: null}
