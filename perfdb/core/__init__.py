"""The vocabulary that every layer shares: ops, fields, records, devices and errors."""
