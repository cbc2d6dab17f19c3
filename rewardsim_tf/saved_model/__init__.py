"""The signatures, their input validation and the export writer."""
