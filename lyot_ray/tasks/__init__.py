"""Graph families, the tasks drawn from them, and the vocabulary that spells them."""
