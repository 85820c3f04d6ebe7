"""What native tools share: reading any file (`reading`), walking a tree (`walk`), changing files (`change`)."""
