"""`lcg dataset`: generated images with every combination of some attributes equally filled. See docs/dataset.md."""
