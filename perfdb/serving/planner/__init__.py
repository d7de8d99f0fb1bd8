"""The search for deployments that meet limits. `search.plan` is the way in."""
