"""Teaching an agent to act on changed observations as it, or an expert, does on clean ones."""
