"""The results of benchmark clients, a module for each. `reading` tells them apart."""
