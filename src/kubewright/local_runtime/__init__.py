"""The `local` cloud: system containers on a private network of this host."""
