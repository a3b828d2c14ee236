"""LGUTV: the Laplacian-regularised tensor descriptor of the csGM-LDA paper."""
