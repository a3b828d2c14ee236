"""Generated pictures of a few things in a few settings, with their true tags."""

import csv
import io
import random

from PIL import Image, ImageDraw

from distlda.storage import files

SIDE = 160
_SKIES = {"day": (135, 195, 245), "night": (18, 22, 60)}
_GROUNDS = {"grass": (70, 150, 60), "sand": (225, 200, 140), "sea": (25, 95, 170)}
_THINGS = ("balloon", "flag", "house", "tree")


def _draw_thing(
    pen: ImageDraw.ImageDraw, thing: str, x: int, y: int, size: int, colour: str
) -> None:
    """`x` and `y` are its foot."""
    half, top = size // 2, y - 2 * size
    if thing == "house":
        pen.rectangle((x - half, y - size, x + half, y), "ivory", "black")
        pen.polygon([(x - half - 6, y - size), (x + half + 6, y - size), (x, top + half)], colour)
        pen.rectangle((x - 4, y - half, x + 4, y), "saddlebrown")
    elif thing == "tree":
        pen.rectangle((x - 3, y - half, x + 3, y), "saddlebrown")
        for level in range(3):
            base = y - half - level * size // 3
            pen.polygon([(x - half, base), (x + half, base), (x, base - size)], "darkgreen", "lime")
    elif thing == "balloon":
        pen.line((x, y, x, top), "white", 2)
        pen.ellipse((x - half, top - half, x + half, top + size - 8), colour, "white")
    else:
        pen.line((x - half, y, x - half, top), "silver", 3)
        pen.rectangle((x - half, top, x + half, top + 2 * size // 3), colour)
        pen.line((x - half, top + size // 3, x + half, top + size // 3), "white", 5)


def draw_picture(rng: random.Random) -> tuple[Image.Image, list[str]]:
    sky, ground = rng.choice(list(_SKIES)), rng.choice(list(_GROUNDS))
    horizon = rng.randint(85, 110)
    picture = Image.new("RGB", (SIDE, SIDE), _SKIES[sky])
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, horizon, SIDE, SIDE), _GROUNDS[ground])
    for _ in range(25 if sky == "night" else 0):
        pen.circle((rng.randrange(SIDE), rng.randrange(horizon)), 1, "white")
    for _ in range(20):
        x, y = rng.randrange(SIDE), rng.randint(horizon + 4, SIDE)
        dx, dy = {"grass": (1, -6), "sand": (1, 0), "sea": (12, 0)}[ground]
        pen.line((x, y, x + dx, y + dy), "lightblue" if ground == "sea" else "darkolivegreen")
    things = rng.sample(_THINGS, rng.randint(1, 2))
    for thing, x in zip(things, rng.sample((42, 118), 2), strict=False):
        colour = rng.choice(("crimson", "darkorange", "purple"))
        foot = (x + rng.randint(-8, 8), horizon + rng.randint(15, 35))
        _draw_thing(pen, thing, *foot, rng.randint(32, 46), colour)
    return picture, [sky, ground, *things]


def draw_collection(folder: str, name: str, count: int) -> str:
    """Write `name`.csv and its pictures, the same ones each time. Returns the manifest's URL."""
    rng = random.Random(name)
    rows = [("image", "tags")]
    for number in range(count):
        picture, tags = draw_picture(rng)
        data = io.BytesIO()
        picture.save(data, "PNG")
        rows.append((f"images/{name}-{number:03d}.png", ";".join(tags)))
        files.write(f"{folder}/{rows[-1][0]}", data.getvalue())
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    files.write(f"{folder}/{name}.csv", text.getvalue().encode())
    return f"{folder}/{name}.csv"
