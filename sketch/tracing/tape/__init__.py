"""The tape: steps that wait, the tensors that stand for them, and the breaks that run them."""
