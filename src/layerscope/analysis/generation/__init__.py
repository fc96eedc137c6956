"""Requests, phases and token times of language models."""
