"""Class-specific Gaussian-multinomial latent Dirichlet allocation."""
