"""`embed`, from images to stored features."""
