"""What a sweep shows while it runs, on a terminal, in a notebook or through a pipe."""
