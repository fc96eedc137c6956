"""The backend registry, and the loading and running of networks."""
