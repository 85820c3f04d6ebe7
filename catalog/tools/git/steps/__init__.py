"""The internal steps that git's daemon tools are made of, by kind of sandbox."""
