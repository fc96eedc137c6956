"""Views of a summary. Each reads the summary, and the capture if it needs single runs."""
