"""Methods that train for the worst cases among the training contexts."""
