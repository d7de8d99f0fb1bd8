"""How an engine divides a GPU's memory among weights, workspace and cache."""
