# No tracking: W&B is not imported.
mode: disabled
project: null
entity: null
name: null
upload_examples: false
