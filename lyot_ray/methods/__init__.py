"""The methods: how a model thinks, what it is taught, and how it is asked."""
