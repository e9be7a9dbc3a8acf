"""What is supervised: a task and a stage become tokens and targets."""
