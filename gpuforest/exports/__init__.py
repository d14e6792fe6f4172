"""Fitted forests, in the forms that other libraries take."""
