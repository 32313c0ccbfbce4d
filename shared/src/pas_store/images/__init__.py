"""Image decoding and framing, shared by both packages. Requires the extra `images`."""
