"""A support agent that refunds twice, with a scripted model and shop."""
