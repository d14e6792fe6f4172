"""The saved file: its container, its named arrays and fields, their checks, and migrations."""
