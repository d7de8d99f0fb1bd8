"""For a query with `borrow`, this package chooses the lenders and answers from their rows."""
