"""The runs in a store: finding, listing, describing and deleting them. No torch, no Ray."""
