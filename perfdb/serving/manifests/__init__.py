"""The files that deploy a plan's option on a cluster."""
