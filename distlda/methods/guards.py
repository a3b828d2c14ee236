"""What keeps any method from bad evidence: `engine.fence`, and the tags that cannot be learnt."""

import numpy as np

GUARDS = "guards"  # the model's group; models of 0.3 and before have none
DIMENSIONS = {
    "fence_centre": ("fenced_feature",),
    "fence_radius": ("one",),
    "is_learnt": ("tag",),
}

# A tag needs this many images without it, unless that would be over one for each twenty with it.
COUNTER_EXAMPLES, EXAMPLES_PER_COUNTER_EXAMPLE = 3, 20


def lack_counter_examples(tag_images: np.ndarray, images: int) -> np.ndarray:
    """Which tags are on all the images, or so nearly all that they would be given to anything."""
    needed = np.minimum(COUNTER_EXAMPLES, 1 + tag_images // EXAMPLES_PER_COUNTER_EXAMPLE)
    return (tag_images > 0) & (images - tag_images < needed)
