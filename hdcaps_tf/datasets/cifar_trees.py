"""The label trees that the HD-CapsNet paper (Noor et al. 2024) puts over CIFAR's classes."""

from hdcaps_tf.tree import LabelTree

CIFAR10 = LabelTree.from_parents(
    [[0, 0, 0, 1, 1, 1, 1], [0, 2, 3, 5, 6, 5, 4, 6, 1, 2]],
    names=[
        ["transport", "animal"],
        ["sky", "water", "road", "bird", "reptile", "pet", "medium-sized"],
        ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"],
    ],
)

# The official superclasses are the medium level. Both levels are numbered in alphabetical order.
_SUPERCLASSES = {
    "aquatic_mammals": "beaver dolphin otter seal whale",
    "fish": "aquarium_fish flatfish ray shark trout",
    "flowers": "orchid poppy rose sunflower tulip",
    "food_containers": "bottle bowl can cup plate",
    "fruit_and_vegetables": "apple mushroom orange pear sweet_pepper",
    "household_electrical_devices": "clock keyboard lamp telephone television",
    "household_furniture": "bed chair couch table wardrobe",
    "insects": "bee beetle butterfly caterpillar cockroach",
    "large_carnivores": "bear leopard lion tiger wolf",
    "large_man-made_outdoor_things": "bridge castle house road skyscraper",
    "large_natural_outdoor_scenes": "cloud forest mountain plain sea",
    "large_omnivores_and_herbivores": "camel cattle chimpanzee elephant kangaroo",
    "medium_mammals": "fox porcupine possum raccoon skunk",
    "non-insect_invertebrates": "crab lobster snail spider worm",
    "people": "baby boy girl man woman",
    "reptiles": "crocodile dinosaur lizard snake turtle",
    "small_mammals": "hamster mouse rabbit shrew squirrel",
    "trees": "maple_tree oak_tree palm_tree pine_tree willow_tree",
    "vehicles_1": "bicycle bus motorcycle pickup_truck train",
    "vehicles_2": "lawn_mower rocket streetcar tank tractor",
}
_CLASSES = sorted(
    (name, parent) for parent, names in enumerate(_SUPERCLASSES.values()) for name in names.split()
)

CIFAR100 = LabelTree.from_parents(
    [[0, 0, 1, 2, 1, 2, 2, 3, 4, 5, 5, 4, 4, 3, 6, 4, 4, 1, 7, 7], [parent for _, parent in _CLASSES]],
    # The paper does not name its eight coarse groups.
    names=[[f"group {i}" for i in range(8)], list(_SUPERCLASSES), [name for name, _ in _CLASSES]],
)
