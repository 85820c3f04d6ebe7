"""A constant, since reading the package's metadata would double the start-up time of `stockade stdio`."""

VERSION = "0.2.0"
