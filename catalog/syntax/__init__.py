"""Source code by its syntax: definitions, uses, patterns and syntax errors.

`languages` describes each language as data, and the other modules work from that alone. Whatever touches a syntax tree
runs in a `parser.Parser`, which is the only place that loads the grammars.
"""
