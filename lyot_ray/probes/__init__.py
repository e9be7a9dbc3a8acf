"""Looking inside a trained model: predictions, the logit lens and ablations."""
