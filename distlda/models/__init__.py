"""A model's life: planning, preprocessing, fitting, saving, loading and scoring."""
