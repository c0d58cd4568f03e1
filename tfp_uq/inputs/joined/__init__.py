"""Any other input, with some of the sheet's columns beside it."""
