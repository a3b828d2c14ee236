"""Feature stores, models and results on disk: schema, versions, commits."""
