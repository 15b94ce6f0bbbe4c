"""Load files and data sets as examples with stable ids."""
