"""`fit`, from its options to stored representations."""
