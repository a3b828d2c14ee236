"""How a pretrained encoder's features are laid out."""

# A vector is the tower's summary and then its pooled patches, which have this share of its squared
# length. It was chosen on training folds of Corel-5K and MIRFlickr.
PATCH_SHARE = 2 / 3
# Local features are the means of this many squares of patch tokens along each side.
REGIONS = 7
