"""GPT-2, and the two latent loops that run on its weights."""
