"""Ways to see more of the training contexts. No bonus enters a reported return."""
