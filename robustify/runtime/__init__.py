"""Execution support: processes, numeric precision, batch splitting and file writes."""
