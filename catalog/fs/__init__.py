"""What tools share to reach files: opening and decoding them, walking trees, patterns and ignore rules."""
