"""Creates, merges, describes and checks a store."""
