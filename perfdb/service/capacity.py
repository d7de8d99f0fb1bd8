"""Serving estimates and plans. Neither reads a file: a path in `model` is for `with_config_read`."""

from perfdb.service.capacity_estimate import estimate
from perfdb.service.capacity_plan import plan
from perfdb.service.capacity_query import with_config_read

__all__ = ["estimate", "plan", "with_config_read"]
